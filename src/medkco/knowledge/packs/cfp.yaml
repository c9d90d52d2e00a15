# Color fundus photographs.
# Stages: 1 = directly visible; 2 = likely given several signs; 3 = requires another examination.
format_version: 1
name: cfp
credit: >-
  Stages marked "paper", and the image, augmentation and training settings, are those of Zhang, Wu,
  Zhou and Zhou (MedKCO, CVPR 2026). Stages marked "model" and all descriptions, sentences,
  spellings and kind_of relations are model-written and have not been reviewed by a clinician.

image: {size: 512, fit: pad}
augmentation:
  flip: 0.5
  affine_probability: 0.25
  degrees: 5
  scale: [0.9, 1.0]
  shift: 0
  colour_probability: 0.25
  brightness: 0.2
  contrast: 0.2
training: {batch_size: 48, learning_rate: 1.0e-4, weight_decay: 1.0e-5}

text_style: prompt
templates:
  - "a fundus photograph showing {}"
  - "the fundus image shows {}"
  - "retinal photograph: {}"

labels:
  # Normal and negated findings
  normal:
    stage: 2
    stage_source: paper
    spellings: [normal fundus, healthy, no disease, no finding]
    negative: [an abnormality]
    uncertain: [a probably normal retina]
    descriptions:
      - a healthy retina with no lesions
      - a clear view of a sharp pink disc and regular vessels
      - an even orange background with no hemorrhages or exudates
      - a healthy macula, optic disc and vessels
  normal vessels:
    stage: 2
    stage_source: model
    negative: [abnormal vessels]
    descriptions:
      - smooth vessels of regular caliber
      - arteries and veins with a regular course
  normal optic disc:
    stage: 2
    stage_source: model
    mentions: [normal disc, healthy disc, healthy optic disc]
    negative: [an abnormal optic disc]
    descriptions:
      - a sharp pink optic disc with a small cup
      - a healthy rim around the optic cup
  normal macula:
    stage: 2
    stage_source: model
    negative: [an abnormal macula]
    descriptions:
      - an evenly pigmented macula with no lesions
      - a smooth macula with a foveal reflex
  no diabetic retinopathy:
    stage: 2
    stage_source: paper
    spellings: [no DR, no apparent retinopathy]
    descriptions:
      - no microaneurysms, hemorrhages or exudates
      - no red dots or yellow exudates
  no proliferative diabetic retinopathy:
    stage: 2
    stage_source: paper
    spellings: [no PDR]
    descriptions:
      - no new vessels on the disc or retina
      - no fibrovascular tissue or preretinal hemorrhage
  no referable diabetic macular edema:
    stage: 3
    stage_source: paper
    descriptions:
      - no hard exudates near the fovea
      - a macula free of yellow exudates
  no diabetic macular edema:
    stage: 3
    stage_source: model
    spellings: [no DME]
    descriptions:
      - a flat macula with no hard exudates
      - no swelling or exudates around the fovea
  no glaucoma:
    stage: 3
    stage_source: paper
    spellings: [non-glaucoma]
    descriptions:
      - a small optic cup with a healthy rim
      - no rim thinning or nerve fiber defect
  no cataract:
    stage: 3
    stage_source: paper
    descriptions:
      - a clear view with sharp vessels
      - a crisp fundus image with good contrast
  no laser scar:
    stage: 1
    stage_source: model
    descriptions:
      - no rows of round pigmented scars
      - a retina without photocoagulation marks

  # Unspecified abnormalities
  a disease:
    stage: 2
    stage_source: paper
    spellings: [disease, abnormal, abnormal fundus]
    negative: [no abnormality]
    uncertain: [a possible abnormality]
    descriptions:
      - an abnormal retina with visible lesions
      - lesions of the macula, optic disc or vessels
  abnormal optic disc:
    stage: 2
    stage_source: paper
    spellings: [abnormal color of optic disc]
    descriptions:
      - a cupped, pale or swollen optic disc
      - an optic disc of unusual shape or color
  abnormal vessels:
    stage: 2
    stage_source: paper
    descriptions:
      - narrowed, dilated or tortuous vessels
      - vessels of irregular caliber and course
  abnormal macula:
    stage: 2
    stage_source: paper
    descriptions:
      - spots, deposits or pigment changes in the macula
      - an uneven macula with no foveal reflex
  maculopathy:
    stage: 2
    stage_source: paper
    kind_of: [abnormal macula]
    descriptions:
      - lesions and pigment changes in the macula
      - a mottled macula with no foveal reflex

  # Diabetic retinopathy
  diabetic retinopathy:
    stage: 2
    stage_source: model
    spellings: [DR]
    absence_terms: [no retinopathy, without retinopathy]
    descriptions:
      - microaneurysms, hemorrhages and hard exudates
      - scattered red dots and yellow exudates
      - blot hemorrhages with cotton wool spots
  nonproliferative diabetic retinopathy:
    stage: 2
    stage_source: model
    spellings: [NPDR, background diabetic retinopathy, nonproliferative retinopathy]
    kind_of: [diabetic retinopathy]
    mentions: [nonproliferative DR]
    descriptions:
      - microaneurysms and hemorrhages with no new vessels
      - scattered red dots and yellow exudates
  mild diabetic retinopathy:
    stage: 2
    stage_source: paper
    spellings:
      - mild DR
      - mild NPDR
      - mild nonproliferative retinopathy
      - mild nonproliferative diabetic retinopathy
    kind_of: [nonproliferative diabetic retinopathy]
    descriptions:
      - a few microaneurysms and no other lesions
      - a few tiny red dots near the macula
  moderate diabetic retinopathy:
    stage: 2
    stage_source: paper
    spellings:
      - moderate DR
      - moderate NPDR
      - moderate nonproliferative retinopathy
      - moderate nonproliferative diabetic retinopathy
    kind_of: [nonproliferative diabetic retinopathy]
    descriptions:
      - microaneurysms with some blot hemorrhages
      - scattered red dots and yellow hard exudates
      - a few hemorrhages and cotton wool spots
  severe diabetic retinopathy:
    stage: 2
    stage_source: paper
    spellings:
      - severe DR
      - severe NPDR
      - severe nonproliferative retinopathy
      - severe nonproliferative diabetic retinopathy
    kind_of: [nonproliferative diabetic retinopathy]
    descriptions:
      - many blot hemorrhages in all four quadrants
      - widespread hemorrhages with venous beading
      - extensive hemorrhages and abnormal intraretinal vessels
  proliferative diabetic retinopathy:
    stage: 2
    stage_source: paper
    spellings: [PDR, proliferative DR]
    kind_of: [diabetic retinopathy]
    descriptions:
      - fine new vessels on the disc or retina
      - new vessels with preretinal or vitreous hemorrhage
      - white fibrovascular tissue with hemorrhages and exudates
  severe proliferative diabetic retinopathy:
    stage: 2
    stage_source: model
    kind_of: [proliferative diabetic retinopathy]
    descriptions:
      - extensive new vessels with vitreous hemorrhage
      - white fibrovascular bands pulling on the retina
  suspected diabetic retinopathy:
    stage: 2
    stage_source: model
    spellings: [suspicious diabetic retinopathy]
    descriptions:
      - faint red dots that may be microaneurysms
      - a few doubtful hemorrhages or exudates
  diabetic macular edema:
    stage: 3
    stage_source: paper
    spellings: [DME, DMO]
    kind_of: [macular edema, diabetic retinopathy]
    descriptions:
      - yellow hard exudates close to the fovea
      - a ring of hard exudates and microaneurysms in the macula
  non clinically significant diabetic macular edema:
    stage: 3
    stage_source: paper
    kind_of: [diabetic macular edema]
    descriptions:
      - hard exudates in the macula that spare the fovea
      - a few yellow exudates away from the foveal center

  # Hemorrhages, exudates and edema
  microaneurysms:
    stage: 1
    stage_source: paper
    descriptions:
      - tiny round red dots with sharp edges
      - pinpoint red spots between the vessels
  red small dots:
    stage: 1
    stage_source: paper
    spellings: [small red dots]
    descriptions:
      - tiny red spots scattered over the retina
      - microaneurysms or small dot hemorrhages
  hemorrhages:
    stage: 1
    stage_source: paper
    spellings: [retinal hemorrhages]
    mentions: [hemorrhagic]
    unrelated_terms: [subconjunctival hemorrhage]
    descriptions:
      - dark red patches of blood in the retina
      - red dots, blots or flame-shaped streaks
  intraretinal hemorrhage:
    stage: 1
    stage_source: model
    kind_of: [hemorrhages]
    descriptions:
      - red dots and blots within the retina
      - dark red patches between the vessels
  superficial hemorrhages:
    stage: 1
    stage_source: model
    spellings: [flame hemorrhages]
    kind_of: [intraretinal hemorrhage]
    descriptions:
      - flame-shaped red streaks along the nerve fibers
      - bright red patches with feathery edges
  deep hemorrhages:
    stage: 1
    stage_source: model
    spellings: [dot and blot hemorrhages]
    kind_of: [intraretinal hemorrhage]
    descriptions:
      - round dark red dots and blots
      - compact red spots deep in the retina
  preretinal hemorrhage:
    stage: 1
    stage_source: paper
    spellings: [subhyaloid hemorrhage]
    kind_of: [hemorrhages]
    descriptions:
      - a boat-shaped pool of blood with a flat top
      - a dark red patch that hides the vessels
  vitreous hemorrhage:
    stage: 1
    stage_source: paper
    kind_of: [hemorrhages]
    descriptions:
      - a dark red haze that hides the retina
      - clouds of blood in front of the vessels
  hemorrhagic retinopathy:
    stage: 2
    stage_source: paper
    kind_of: [hemorrhages]
    descriptions:
      - widespread hemorrhages throughout the retina
      - many red blots and flame-shaped streaks
  exudates:
    stage: 1
    stage_source: paper
    spellings: [exudation, edudates]
    descriptions:
      - yellow or white patches in the retina
      - bright deposits leaked from retinal vessels
  hard exudates:
    stage: 1
    stage_source: paper
    kind_of: [exudates]
    descriptions:
      - waxy yellow deposits with sharp edges
      - clusters or rings of bright yellow spots
  cotton wool spots:
    stage: 1
    stage_source: paper
    spellings: [soft exudates, CWS]
    kind_of: [exudates]
    descriptions:
      - fluffy white patches with blurred edges
      - small pale clouds in the nerve fiber layer
  more than three small soft exudates:
    stage: 1
    stage_source: model
    kind_of: [cotton wool spots]
    descriptions:
      - several small fluffy white patches
      - multiple small cotton wool spots
  retinal edema:
    stage: 2
    stage_source: model
    descriptions:
      - a swollen gray retina with a dull sheen
      - cloudy retinal thickening that blurs the background
  macular edema:
    stage: 2
    stage_source: paper
    kind_of: [retinal edema, abnormal macula]
    descriptions:
      - a swollen macula with no foveal reflex
      - macular thickening with yellow hard exudates
  cystoid macular edema:
    stage: 3
    stage_source: paper
    spellings: [CME, CMO]
    kind_of: [macular edema]
    descriptions:
      - petal-shaped cysts around the fovea
      - a swollen honeycombed fovea with a yellow spot

  # Vessels
  tortuous vessels:
    stage: 1
    stage_source: paper
    spellings: [vessel tortuosity, vascular tortuosity]
    kind_of: [abnormal vessels]
    descriptions:
      - twisted and winding retinal vessels
      - vessels with many tight bends
  vascular loops:
    stage: 1
    stage_source: model
    kind_of: [abnormal vessels]
    descriptions:
      - a vessel looping forward from the optic disc
      - a corkscrew vessel near the disc
  venous beading:
    stage: 1
    stage_source: model
    spellings: [varicose veins]
    kind_of: [abnormal vessels]
    descriptions:
      - dilated veins of irregular caliber
      - veins that swell and narrow like beads
  white vessel:
    stage: 1
    stage_source: model
    spellings: [ghost vessels, sclerosed vessels]
    kind_of: [abnormal vessels]
    descriptions:
      - bloodless vessels seen as white lines
      - a thin white cord in place of a vessel
  retinal vascular sheathing:
    stage: 1
    stage_source: model
    spellings: [vascular sheathing]
    kind_of: [abnormal vessels]
    descriptions:
      - white cuffs along the vessel walls
      - vessels bordered by parallel white lines
  intraretinal microvascular abnormalities:
    stage: 2
    stage_source: paper
    spellings: [IRMA]
    kind_of: [abnormal vessels]
    descriptions:
      - fine tortuous vessels lying within the retina
      - irregular dilated capillaries between arteries and veins
  neovascularization:
    stage: 3
    stage_source: paper
    spellings: [retinal neovascularization]
    mentions: [new vessels, NVD, NVE]
    descriptions:
      - fine new vessels on the disc or retina
      - a lacy fan of thin tangled vessels
  non-perfusion area over one disc area:
    stage: 3
    stage_source: model
    descriptions:
      - a large featureless area with white vessels
      - a dull patch of retina with no small vessels
  shunt:
    stage: 2
    stage_source: paper
    spellings: [optociliary shunt, optociliary shunt vessels]
    descriptions:
      - dilated looping vessels on the optic disc
      - tortuous channels that end at the disc margin
  collaterals:
    stage: 2
    stage_source: paper
    spellings: [collateral vessels]
    descriptions:
      - tortuous small vessels bypassing a blocked vein
      - looping channels that join two retinal veins
  macroaneurysm:
    stage: 3
    stage_source: paper
    spellings: [retinal artery macroaneurysm, macroaneurism, "macroaneurism, disease"]
    kind_of: [abnormal vessels]
    descriptions:
      - a round red bulge on a retinal artery
      - hemorrhage and a ring of exudates around an artery
  plaque:
    stage: 2
    stage_source: paper
    spellings: [Hollenhorst plaque]
    descriptions:
      - a bright yellow embolus inside an artery
      - a glinting speck at an arterial fork
  vasculitis:
    stage: 2
    stage_source: paper
    spellings: [retinal vasculitis]
    descriptions:
      - white cuffs along vessels with nearby hemorrhages
      - patchy fluffy sheathing of the veins
  hypertensive retinopathy:
    stage: 2
    stage_source: paper
    kind_of: [abnormal vessels]
    descriptions:
      - narrowed arteries with arteriovenous nicking
      - flame-shaped hemorrhages and cotton wool spots
      - thin shiny arteries like copper wire
  severe hypertensive retinopathy:
    stage: 2
    stage_source: paper
    kind_of: [hypertensive retinopathy]
    descriptions:
      - a swollen disc with flame-shaped hemorrhages and narrowed arteries
      - cotton wool spots and a macular star of exudates
  arteriosclerotic retinopathy:
    stage: 2
    stage_source: model
    spellings: [ASR, arteriosclerosis]
    descriptions:
      - shiny arteries like copper or silver wire
      - narrowed straight arteries with arteriovenous nicking
  vascular occlusion:
    stage: 2
    stage_source: model
    spellings: [retinal vascular occlusion]
    descriptions:
      - hemorrhages or retinal whitening along a blocked vessel
      - dilated veins or narrowed arteries in one territory
  retinal vein occlusion:
    stage: 2
    stage_source: model
    spellings: [RVO]
    kind_of: [vascular occlusion]
    mentions: [vein occlusion, venous occlusion]
    descriptions:
      - dilated tortuous veins with flame-shaped hemorrhages
      - hemorrhages and cotton wool spots along a vein
  branch retinal vein occlusion:
    stage: 2
    stage_source: paper
    spellings: [BRVO]
    kind_of: [retinal vein occlusion]
    descriptions:
      - a wedge of flame-shaped hemorrhages along one vein
      - a dilated tortuous vein with hemorrhages in one sector
  old branch retinal vein occlusion:
    stage: 2
    stage_source: model
    kind_of: [branch retinal vein occlusion]
    descriptions:
      - a white vein with collateral vessels in one sector
      - sheathed vessels and leftover exudates in one sector
  central retinal vein occlusion:
    stage: 2
    stage_source: paper
    spellings: [CRVO]
    kind_of: [retinal vein occlusion]
    descriptions:
      - flame-shaped hemorrhages in all four quadrants
      - dilated tortuous veins with a swollen disc and hemorrhages
  old central retinal vein occlusion:
    stage: 2
    stage_source: model
    kind_of: [central retinal vein occlusion]
    descriptions:
      - collateral vessels on the disc with sheathed veins
      - tortuous veins with fading hemorrhages and macular pigment
  hemi-central retinal vein occlusion:
    stage: 2
    stage_source: model
    spellings: [hemiretinal vein occlusion, HRVO]
    kind_of: [retinal vein occlusion]
    descriptions:
      - hemorrhages across the upper or lower half of the retina
      - dilated tortuous veins in half of the retina
  retinal artery occlusion:
    stage: 2
    stage_source: model
    spellings: [RAO]
    kind_of: [vascular occlusion]
    mentions: [artery occlusion, arterial occlusion]
    descriptions:
      - cloudy retinal whitening with narrowed arteries
      - a pale swollen retina beyond a blocked artery
  branch retinal artery occlusion:
    stage: 2
    stage_source: paper
    spellings: [BRAO]
    kind_of: [retinal artery occlusion]
    descriptions:
      - a wedge of retinal whitening along one artery
      - a narrowed artery with a pale swollen sector
  central retinal artery occlusion:
    stage: 2
    stage_source: paper
    spellings: [CRAO]
    kind_of: [retinal artery occlusion]
    descriptions:
      - a pale retina with a cherry-red spot
      - diffuse retinal whitening with narrowed arteries
  parafoveal telangiectasia:
    stage: 3
    stage_source: paper
    spellings: [macular telangiectasia, MacTel]
    descriptions:
      - a gray sheen and dilated capillaries beside the fovea
      - fine crystals and pigment clumps temporal to the fovea
  Coats disease:
    stage: 3
    stage_source: model
    spellings: ["coats', not isolated telangiectasia", "coats', not isolated telangestasia"]
    mentions: [Coats]
    descriptions:
      - massive yellow exudates with dilated bulbous vessels
      - sheets of yellow lipid under the retina

  # Macula
  drusen:
    stage: 1
    stage_source: paper
    descriptions:
      - small round yellow deposits under the retina
      - scattered yellow-white dots in the macula
  large drusen:
    stage: 1
    stage_source: model
    spellings: ["drusen, large"]
    kind_of: [drusen]
    descriptions:
      - large soft yellow deposits with blurred edges
      - merging pale yellow mounds in the macula
  fine drusen:
    stage: 1
    stage_source: model
    spellings: ["drusen, fine", small drusen]
    kind_of: [drusen]
    descriptions:
      - tiny yellow dots with sharp edges
      - many pinpoint yellow deposits under the retina
  age-related macular degeneration:
    stage: 2
    stage_source: paper
    spellings: [AMD, ARMD]
    kind_of: [abnormal macula]
    mentions: [macular degeneration]
    descriptions:
      - yellow drusen and pigment changes in the macula
      - macular drusen with atrophy or hemorrhage
      - a mottled macula with soft yellow deposits
  dry age-related macular degeneration:
    stage: 2
    stage_source: model
    spellings: [dry AMD, non-neovascular age-related macular degeneration]
    kind_of: [age-related macular degeneration]
    descriptions:
      - soft yellow drusen clustered in the macula
      - macular drusen and pigment changes with no hemorrhage
      - drusen with pale patches of macular atrophy
  geographic atrophy:
    stage: 2
    stage_source: paper
    spellings: [geographical age-related macular degeneration]
    kind_of: [dry age-related macular degeneration, atrophic change]
    descriptions:
      - a sharply outlined pale patch of macular atrophy
      - visible choroidal vessels in a round macular patch
  wet age-related macular degeneration:
    stage: 3
    stage_source: paper
    spellings:
      - neovascular age-related macular degeneration
      - wet AMD
      - nAMD
      - neovascular AMD
      - exudative AMD
    kind_of: [age-related macular degeneration, choroidal neovascularization]
    descriptions:
      - subretinal hemorrhage and exudates in the macula
      - a gray-green macular lesion with drusen and blood
      - a raised yellow-white fibrous scar in the macula
  choroidal neovascularization:
    stage: 3
    stage_source: model
    spellings: [CNV]
    mentions: [choroidal neovascular membrane, CNVM]
    descriptions:
      - a gray-green lesion under the macula
      - subretinal hemorrhage and fluid near the fovea
  idiopathic choroidal neovascularization:
    stage: 3
    stage_source: model
    kind_of: [choroidal neovascularization]
    descriptions:
      - a small gray macular lesion with no drusen
      - a rim of subretinal hemorrhage around a gray spot
  hemorrhagic pigment epithelial detachment:
    stage: 3
    stage_source: paper
    descriptions:
      - a dark red dome under the macula
      - a smooth round mound of blood beneath the retina
  central serous retinopathy:
    stage: 3
    stage_source: paper
    spellings: [central serous chorioretinopathy, CSR, CSC, CSCR]
    descriptions:
      - a round blister of clear fluid under the macula
      - a shallow macular dome with a ring-shaped reflex
  acute central serous retinopathy:
    stage: 3
    stage_source: paper
    spellings: [acute CSR]
    kind_of: [central serous retinopathy]
    descriptions:
      - a sharply outlined blister of fluid under the macula
      - a clear macular dome with tiny yellow dots
  chronic central serous retinopathy:
    stage: 3
    stage_source: paper
    spellings: [chronic CSR]
    kind_of: [central serous retinopathy]
    descriptions:
      - mottled macular pigment with shallow fluid
      - a track of pigment atrophy below the macula
  macular hole:
    stage: 3
    stage_source: paper
    spellings: [full-thickness macular hole, FTMH]
    kind_of: [abnormal macula]
    mentions: [foveal hole, lamellar hole, hole in the macula]
    unrelated_terms: [lamellar hole, lamellar macular hole]
    descriptions:
      - a round red defect at the center of the fovea
      - a punched-out foveal spot with a gray halo
  epiretinal membrane:
    stage: 2
    stage_source: paper
    spellings:
      - ERM
      - macular epiretinal membrane
      - epiretinal membrane over the macula
      - macular pucker
    mentions: [epimacular membrane, cellophane maculopathy]
    descriptions:
      - a glistening sheen over the macula
      - fine retinal wrinkles with distorted macular vessels
      - a thin gray film on the retinal surface
  optic disc epiretinal membrane:
    stage: 2
    stage_source: model
    kind_of: [epiretinal membrane]
    descriptions:
      - a thin gray film over the optic disc
      - a glistening veil that blurs the disc vessels
  spotted membranous change:
    stage: 1
    stage_source: model
    descriptions:
      - patchy glistening reflexes on the retinal surface
      - small shiny film-like spots on the retina
  macular scar:
    stage: 2
    stage_source: paper
    kind_of: [scar, abnormal macula]
    descriptions:
      - a white fibrous patch in the macula
      - a pale macular lesion with dark pigmented edges

  # Optic disc
  glaucoma:
    stage: 3
    stage_source: paper
    mentions: [glaucomatous, POAG, PACG]
    descriptions:
      - a large optic cup with a thin rim
      - a notched disc rim with a nerve fiber defect
      - a deep pale cup with vessels bending at its edge
  suspected glaucoma:
    stage: 3
    stage_source: model
    spellings: [glaucoma suspect]
    descriptions:
      - a borderline large optic cup
      - a slightly thin rim around the optic cup
  optic disc cupping:
    stage: 1
    stage_source: paper
    spellings: [large optic cup]
    kind_of: [abnormal optic disc]
    mentions: [cupping, cupped disc]
    descriptions:
      - a large pale cup in the optic disc
      - a deep optic cup with a thin rim
  increased cup-to-disc ratio:
    stage: 2
    stage_source: paper
    spellings: [increased cup disc]
    kind_of: [abnormal optic disc]
    descriptions:
      - a cup that fills most of the optic disc
      - a large optic cup with a thin rim
  optic disc pallor:
    stage: 1
    stage_source: paper
    spellings: [pale optic disc]
    kind_of: [abnormal optic disc]
    mentions: [disc pallor, pale disc]
    descriptions:
      - a pale white optic disc
      - a disc rim that has lost its pink color
  optic atrophy:
    stage: 1
    stage_source: paper
    spellings: [optic nerve atrophy]
    kind_of: [abnormal optic disc]
    descriptions:
      - a flat chalk-white optic disc with sharp margins
      - a pale disc with few small vessels
  optic disc edema:
    stage: 2
    stage_source: paper
    spellings: [disc edema]
    kind_of: [abnormal optic disc]
    mentions: [papilledema, swollen disc, disc swelling]
    descriptions:
      - a swollen optic disc with blurred margins
      - a raised red disc with dilated veins
  disc swelling and elevation:
    stage: 2
    stage_source: paper
    kind_of: [abnormal optic disc]
    descriptions:
      - a raised optic disc with blurred margins
      - vessels climbing over a swollen disc
  papillitis:
    stage: 3
    stage_source: model
    spellings: [optic discitis]
    kind_of: [optic disc edema]
    descriptions:
      - a swollen red optic disc with blurred margins
      - a congested disc with small flame-shaped hemorrhages
  anterior ischemic optic neuropathy:
    stage: 3
    stage_source: paper
    spellings: [AION]
    descriptions:
      - a pale swollen optic disc with flame-shaped hemorrhages
      - swelling of one sector of a crowded disc
  tilted disc:
    stage: 1
    stage_source: paper
    spellings: [tilted optic disc]
    kind_of: [abnormal optic disc]
    descriptions:
      - an oval optic disc set at a slant
      - an oblique disc with a pale crescent
  peripapillary atrophy:
    stage: 1
    stage_source: model
    spellings: [PPA, parapapillary atrophy]
    kind_of: [atrophic change]
    descriptions:
      - a pale crescent beside the optic disc
      - a ring of white atrophy around the disc
  dragged disc:
    stage: 2
    stage_source: paper
    kind_of: [abnormal optic disc]
    descriptions:
      - a disc and vessels pulled toward the periphery
      - straightened vessels leaving a stretched optic disc
  congenital disc abnormality:
    stage: 2
    stage_source: paper
    kind_of: [abnormal optic disc]
    descriptions:
      - a malformed optic disc of unusual size
      - an excavated or very small disc with unusual vessels
  morning glory syndrome:
    stage: 2
    stage_source: model
    kind_of: [congenital disc abnormality]
    descriptions:
      - a large funnel-shaped disc with radiating vessels
      - an excavated disc with a central white tuft
  optic disc pit maculopathy:
    stage: 3
    stage_source: paper
    kind_of: [maculopathy]
    descriptions:
      - a gray pit in the disc with macular fluid
      - a macular blister reaching a pitted optic disc
  glial remnants anterior to the optic disc:
    stage: 1
    stage_source: model
    spellings: [Bergmeister papilla]
    descriptions:
      - a white tuft in front of the optic disc
      - a thin gray veil rising from the disc
  myelinated nerve fibers:
    stage: 1
    stage_source: paper
    descriptions:
      - a bright white patch with feathery edges
      - white streaks fanning from the disc and hiding vessels

  # Myopia, atrophy and pigment
  myopia:
    stage: 2
    stage_source: model
    mentions: [myopic, nearsightedness, shortsightedness]
    descriptions:
      - a tessellated fundus with a pale crescent beside the disc
      - a tilted disc and visible choroidal vessels
  pathologic myopia:
    stage: 2
    stage_source: paper
    spellings:
      - pathological myopia
      - degenerative myopia
      - myopic retinopathy
      - myopia retinopathy
      - myopic maculopathy
      - myopic degeneration
    kind_of: [myopia]
    mentions: [myopia, myopic]
    unrelated_terms: [myopia, myopic]
    descriptions:
      - a tilted disc with wide peripapillary atrophy
      - a tessellated fundus with white patches of chorioretinal atrophy
      - a thin pale retina with visible choroidal vessels
  tessellation:
    stage: 1
    stage_source: paper
    spellings: [tessellated fundus, tigroid fundus]
    mentions: [tessellated]
    descriptions:
      - visible choroidal vessels in a striped pattern
      - an orange and brown tiger-striped background
  atrophic change:
    stage: 1
    stage_source: model
    spellings: [atrophy]
    mentions: [atrophic]
    descriptions:
      - pale thinned patches of retina
      - loss of pigment with visible choroidal vessels
  chorioretinal atrophy:
    stage: 1
    stage_source: model
    spellings: [choroidal atrophy]
    kind_of: [atrophic change]
    descriptions:
      - sharply outlined white patches of atrophy
      - bare white sclera crossed by choroidal vessels
  diffuse chorioretinal atrophy:
    stage: 1
    stage_source: model
    kind_of: [chorioretinal atrophy]
    descriptions:
      - an ill-defined yellow-white thinning of the posterior pole
      - a widely pale fundus with visible choroidal vessels
  chorioretinal atrophy with pigmentation proliferation:
    stage: 1
    stage_source: model
    kind_of: [chorioretinal atrophy]
    descriptions:
      - white patches of atrophy with black pigment clumps
      - pale scars with dark pigmented edges
  diffuse retinal atrophy:
    stage: 2
    stage_source: model
    kind_of: [atrophic change]
    descriptions:
      - a widely pale thin retina with narrowed vessels
      - a dull mottled fundus with widespread pigment loss
  retinal pigment epithelium changes:
    stage: 2
    stage_source: paper
    spellings: [RPE changes]
    descriptions:
      - mottled dark and pale spots under the retina
      - patchy clumping and loss of pigment
  retinal pigment epithelium atrophy:
    stage: 1
    stage_source: model
    spellings: [RPE atrophy, depigmentation of the retinal pigment epithelium]
    kind_of: [retinal pigment epithelium changes, atrophic change]
    descriptions:
      - flat pale patches of lost pigment
      - loss of pigment with visible choroidal vessels
  retinal pigment epithelial hypertrophy:
    stage: 1
    stage_source: model
    spellings: [CHRPE]
    kind_of: [retinal pigment epithelium changes]
    descriptions:
      - a flat black patch with sharp edges
      - a round dark lesion with pale gaps
  abnormal pigment:
    stage: 1
    stage_source: model
    spellings: [pigmentation disorder]
    descriptions:
      - irregular dark and pale spots in the retina
      - uneven mottled pigment in the background
  macular pigmentation disorder:
    stage: 1
    stage_source: model
    kind_of: [abnormal pigment, abnormal macula]
    descriptions:
      - dark and pale spots in the macula
      - a mottled macula with pigment clumps
  retinal pigmentation:
    stage: 1
    stage_source: model
    spellings: [pigment epithelium proliferation]
    kind_of: [abnormal pigment]
    descriptions:
      - black pigment clumps in the retina
      - scattered dark brown spots and patches
  retinitis pigmentosa:
    stage: 2
    stage_source: paper
    spellings: [RP]
    mentions: [pigmentary retinopathy, rod-cone dystrophy]
    descriptions:
      - black bone-spicule pigment clumps in the periphery
      - narrowed vessels with a waxy pale disc
      - a mottled gray retina with black pigment clumps
  Bietti crystalline dystrophy:
    stage: 3
    stage_source: paper
    descriptions:
      - many glittering yellow crystals in the retina
      - sparkling yellow-white dots with chorioretinal atrophy
  yellow-white spots and flecks:
    stage: 2
    stage_source: paper
    spellings: [yellow-white spots flecks]
    descriptions:
      - scattered yellow-white dots in the retina
      - many small pale flecks at the posterior pole
  coloboma:
    stage: 1
    stage_source: paper
    descriptions:
      - a large white excavation below the optic disc
      - a sharply outlined gap in the retina and choroid
  chorioretinal coloboma:
    stage: 1
    stage_source: model
    spellings: [retinochoroidal coloboma, congenital choroidal coloboma]
    kind_of: [coloboma]
    descriptions:
      - bare white sclera in the lower fundus
      - a large white gap with pigmented edges
  macular coloboma:
    stage: 1
    stage_source: model
    kind_of: [coloboma, abnormal macula]
    descriptions:
      - a round white excavation in the macula
      - a punched-out macular gap with pigmented edges

  # Scars, traction and detachment
  scar:
    stage: 1
    stage_source: paper
    spellings: [retinal scar, chorioretinal scar]
    descriptions:
      - a white patch with dark pigmented edges
      - a flat pale lesion with pigment clumps
  laser scar:
    stage: 1
    stage_source: paper
    spellings:
      - laser spot
      - post laser photocoagulation
      - post retinal laser surgery
      - fundus laser photocoagulation spots
    kind_of: [scar]
    mentions: [photocoagulation]
    descriptions:
      - rows of round pale or pigmented spots
      - evenly spaced small scars outside the macula
  fibrosis:
    stage: 1
    stage_source: paper
    mentions: [fibrotic]
    descriptions:
      - dense white bands of fibrous tissue
      - a white sheet that distorts the retina
  fibrovascular proliferative membrane:
    stage: 2
    stage_source: model
    spellings: [fibrovascular proliferation]
    descriptions:
      - white fibrous tissue carrying fine new vessels
      - a white membrane along the vascular arcades
  retinal traction:
    stage: 2
    stage_source: paper
    descriptions:
      - white bands pulling on the retina
      - a tented retina with straightened vessels
  retinal fold:
    stage: 1
    stage_source: model
    spellings: [retina fold]
    descriptions:
      - a raised ridge running across the retina
      - a pleat of retina with dragged vessels
  choroidal folds:
    stage: 2
    stage_source: paper
    descriptions:
      - alternating light and dark lines across the macula
      - parallel ripples beneath the retina
  retinal detachment:
    stage: 2
    stage_source: paper
    spellings: [retina detachment]
    mentions: [detached retina]
    absence_terms: [attached retina]
    descriptions:
      - a raised gray retina with folds
      - dark tortuous vessels on a billowing retina
  rhegmatogenous retinal detachment:
    stage: 2
    stage_source: model
    spellings: [RRD]
    kind_of: [retinal detachment]
    descriptions:
      - a billowing gray retina with a red tear
      - a raised corrugated retina with dark vessels
  tractional retinal detachment:
    stage: 2
    stage_source: model
    spellings: [TRD]
    kind_of: [retinal detachment]
    descriptions:
      - a tented retina pulled up by white bands
      - a taut raised retina under fibrovascular tissue
  peripheral retinal degeneration and break:
    stage: 2
    stage_source: paper
    descriptions:
      - a red tear or hole in the peripheral retina
      - thin pigmented patches with white lattice lines
  post-traumatic choroidal rupture:
    stage: 2
    stage_source: paper
    spellings: [choroidal rupture]
    descriptions:
      - a white curved streak concentric with the disc
      - a crescent-shaped scar with subretinal hemorrhage

  # Inflammation and tumors
  retinitis:
    stage: 2
    stage_source: paper
    spellings: ["retinitis, disease"]
    descriptions:
      - fluffy white retinal patches with blurred edges
      - areas of retinal whitening with hemorrhages
  chorioretinitis:
    stage: 3
    stage_source: paper
    descriptions:
      - a yellow-white lesion under a hazy vitreous
      - a fluffy white patch beside a pigmented scar
  old chorioretinopathy:
    stage: 2
    stage_source: model
    spellings: [old choroiditis]
    descriptions:
      - pale scars with dark pigmented edges
      - scattered patches of atrophy with pigment clumps
  punctate inner choroidopathy:
    stage: 3
    stage_source: model
    descriptions:
      - small yellow-white spots at the posterior pole
      - clusters of tiny punched-out scars
  histoplasmosis:
    stage: 3
    stage_source: model
    spellings: [ocular histoplasmosis, POHS]
    descriptions:
      - small punched-out scars with peripapillary atrophy
      - scattered pale scars behind a clear vitreous
  Vogt-Koyanagi-Harada disease:
    stage: 3
    stage_source: paper
    spellings: [Vogt-Koyanagi syndrome, VKH]
    descriptions:
      - several blisters of subretinal fluid with a red disc
      - a depigmented orange-red fundus like a sunset
  nevus:
    stage: 1
    stage_source: paper
    spellings: [choroidal nevus, nevi]
    descriptions:
      - a flat gray-brown patch under the retina
      - a round dark lesion with overlying drusen
  neoplasm:
    stage: 3
    stage_source: paper
    spellings: [tumor]
    descriptions:
      - a raised mass under or within the retina
      - a pigmented or pale dome that lifts the vessels
  choroidal hemangioma:
    stage: 3
    stage_source: model
    spellings: ["choroidal hemangioma (recommendation: don't use)"]
    kind_of: [neoplasm]
    descriptions:
      - a round orange-red mass under the retina
      - a smooth orange dome near the optic disc

  # Ocular media and image quality
  cataract:
    stage: 3
    stage_source: paper
    mentions: [cataractous, lens opacity, lens opacification, nuclear sclerosis]
    unrelated_terms: [cataract surgery, cataract extraction]
    descriptions:
      - a hazy view with blurred disc and vessels
      - a uniformly cloudy fundus with low contrast
      - a dim yellowish blur that hides fine vessels
  suspected cataract:
    stage: 3
    stage_source: model
    descriptions:
      - a slightly hazy view of the fundus
      - mildly blurred vessels with low contrast
  media haze:
    stage: 1
    stage_source: paper
    spellings: [media opacity, refractive media opacity]
    descriptions:
      - a hazy view with blurred disc and vessels
      - a cloudy fundus with low contrast
  vitreous degeneration:
    stage: 2
    stage_source: model
    descriptions:
      - faint gray strands floating in front of the retina
      - small blurred shadows over the fundus
  vitreous opacity:
    stage: 1
    stage_source: model
    descriptions:
      - dark blurred shadows in front of the retina
      - floating clouds that hide part of the fundus
  asteroid hyalosis:
    stage: 1
    stage_source: paper
    kind_of: [vitreous opacity]
    descriptions:
      - many bright yellow-white specks floating in the vitreous
      - glittering particles in front of the retina
  silicone oil:
    stage: 1
    stage_source: paper
    spellings: [silicon oil, silicone oil eye]
    descriptions:
      - bright glossy reflections over the retina
      - an oily sheen along the vessels
  lens dust:
    stage: 1
    stage_source: model
    descriptions:
      - faint round smudges from the camera lens
      - small out-of-focus specks over the image
  low image quality:
    stage: 1
    stage_source: model
    spellings: [poor image quality, ungradable]
    descriptions:
      - a dark, overexposed or unfocused view
      - too little detail to judge the retina
  optic disc photographically invisible:
    stage: 1
    stage_source: model
    descriptions:
      - a view that misses the optic disc
      - no optic disc within the frame
  image offset:
    stage: 1
    stage_source: model
    descriptions:
      - a view centered away from the posterior pole
      - an off-center frame that misses the macula
