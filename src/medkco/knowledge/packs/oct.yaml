# Retinal optical coherence tomography (B-scans).
# Stages: 1 = directly visible; 2 = likely given several signs; 3 = requires another examination.
format_version: 1
name: oct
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
  - "an OCT scan showing {}"
  - "the retinal OCT shows {}"
  - "optical coherence tomography: {}"

labels:
  # Normal and negated findings
  normal:
    stage: 2
    stage_source: paper
    spellings: [healthy, no disease, no finding]
    mentions: [normal macula, normal macular scan]
    negative: [an abnormality]
    uncertain: [a probably normal retina]
    descriptions:
      - smooth continuous retinal layers with a foveal dip
      - a healthy retina with no fluid or deposits
      - a flat even pigment epithelium under intact layers
  no diabetic macular edema:
    stage: 2
    stage_source: model
    spellings: [no DME]
    descriptions:
      - no dark cysts or retinal thickening
      - a macula with no intraretinal fluid
  no diabetic retinopathy:
    stage: 3
    stage_source: model
    spellings: [no DR]
    descriptions:
      - no bright intraretinal dots or dark cysts
      - orderly inner layers with no exudates
  no glaucoma:
    stage: 3
    stage_source: model
    spellings: [non-glaucoma]
    descriptions:
      - a nerve fiber layer of healthy thickness
      - a full ganglion cell layer

  # Fluid and deposits
  intraretinal fluid:
    stage: 1
    stage_source: model
    spellings: [IRF]
    mentions: [intraretinal cyst, cystoid space]
    absence_terms: [dry macula]
    descriptions:
      - dark cysts within the retinal layers
      - round dark spaces in a thickened retina
  subretinal fluid:
    stage: 1
    stage_source: model
    spellings: [SRF]
    absence_terms: [dry macula]
    descriptions:
      - a dark space between retina and pigment epithelium
      - dark fluid lifting the retina
  pigment epithelial detachment:
    stage: 1
    stage_source: model
    spellings: [PED]
    mentions: [RPE detachment, pigment epithelium detachment]
    descriptions:
      - a dome-shaped elevation of the pigment epithelium
      - a bright band lifted off its base
  hyperreflective foci:
    stage: 1
    stage_source: model
    spellings: [HRF]
    descriptions:
      - small bright dots within the retina
      - scattered bright specks in the retinal layers
  hard exudates:
    stage: 1
    stage_source: model
    descriptions:
      - bright intraretinal clumps that cast shadows
      - dense bright deposits in the outer retina
  drusen:
    stage: 2
    stage_source: paper
    descriptions:
      - small bumps under the pigment epithelium
      - a wavy pigment epithelium with no fluid
      - rounded deposits lifting the bright outer band
  macular edema:
    stage: 2
    stage_source: model
    descriptions:
      - a thickened retina with dark cysts
      - intraretinal fluid that flattens the foveal dip
  cystoid macular edema:
    stage: 1
    stage_source: model
    spellings: [CME, CMO]
    kind_of: [macular edema, intraretinal fluid]
    descriptions:
      - large dark cysts in a thickened fovea
      - round dark spaces separated by thin walls

  # Outer retina and choroid
  age-related macular degeneration:
    stage: 2
    stage_source: paper
    spellings: [AMD, ARMD, AMRD]
    mentions: [macular degeneration]
    descriptions:
      - drusen under a wavy pigment epithelium
      - an irregular elevation of the pigment epithelium with fluid
      - bumps under the pigment epithelium with outer retinal thinning
  dry age-related macular degeneration:
    stage: 2
    stage_source: model
    spellings: [dry AMD]
    kind_of: [age-related macular degeneration]
    descriptions:
      - drusen under the pigment epithelium with no fluid
      - a wavy pigment epithelium with outer retinal thinning
  wet age-related macular degeneration:
    stage: 2
    stage_source: model
    spellings: [wet AMD, nAMD, neovascular AMD, neovascular age-related macular degeneration]
    kind_of: [age-related macular degeneration, choroidal neovascularization]
    descriptions:
      - an irregular elevation of the pigment epithelium with fluid
      - bright subretinal material with fluid and drusen
  geographic atrophy:
    stage: 2
    stage_source: model
    kind_of: [dry age-related macular degeneration]
    descriptions:
      - loss of the pigment epithelium and outer retina
      - a thin retina over an unusually bright choroid
  choroidal neovascularization:
    stage: 2
    stage_source: paper
    spellings: [CNV, macular neovascularization, MNV]
    mentions: [choroidal neovascular membrane, CNVM]
    descriptions:
      - an irregular elevation of the pigment epithelium with fluid
      - bright subretinal material that lifts the retina
      - subretinal fluid over a disrupted pigment epithelium
  central serous retinopathy:
    stage: 2
    stage_source: paper
    spellings: [central serous chorioretinopathy, CSR, CSC, CSCR]
    descriptions:
      - a smooth dome of dark subretinal fluid
      - a lifted fovea with intact layers and a thick choroid
      - subretinal fluid with a small pigment epithelial detachment
  pathologic myopia:
    stage: 2
    stage_source: model
    spellings: [pathological myopia, myopic maculopathy]
    mentions: [myopia, myopic]
    unrelated_terms: [myopia, myopic]
    descriptions:
      - a steeply curved retina over a very thin choroid
      - a thin bowed retina with split layers
  retinitis pigmentosa:
    stage: 3
    stage_source: model
    spellings: [RP]
    descriptions:
      - outer retinal thinning that spares the fovea
      - loss of the photoreceptor band away from the center
  retinal detachment:
    stage: 1
    stage_source: model
    mentions: [detached retina]
    absence_terms: [attached retina]
    descriptions:
      - a retina widely lifted off the pigment epithelium
      - a large dark space under a folded retina

  # Vascular disease and glaucoma
  diabetic macular edema:
    stage: 2
    stage_source: paper
    spellings: [DME, DMO]
    kind_of: [macular edema, diabetic retinopathy]
    descriptions:
      - a thickened retina with dark cysts
      - intraretinal fluid with bright dots of exudate
      - spongy retinal swelling over a flat pigment epithelium
  diabetic retinopathy:
    stage: 3
    stage_source: paper
    spellings: [DR]
    absence_terms: [no retinopathy, without retinopathy]
    descriptions:
      - bright intraretinal dots and small dark cysts
      - disorganized inner layers with exudates and thickening
  nonproliferative diabetic retinopathy:
    stage: 3
    stage_source: model
    spellings: [NPDR]
    kind_of: [diabetic retinopathy]
    mentions: [nonproliferative DR]
    descriptions:
      - bright intraretinal dots and small microaneurysms
      - scattered exudates under a smooth retinal surface
  proliferative diabetic retinopathy:
    stage: 3
    stage_source: model
    spellings: [PDR]
    kind_of: [diabetic retinopathy]
    mentions: [proliferative DR]
    descriptions:
      - bright fibrovascular tissue on the retinal surface
      - preretinal membranes with traction and disorganized inner layers
  retinal vein occlusion:
    stage: 3
    stage_source: paper
    spellings: [RVO]
    mentions: [vein occlusion, venous occlusion]
    descriptions:
      - marked retinal thickening with large dark cysts
      - lopsided intraretinal fluid with subretinal fluid
      - bright swollen inner layers with shadows from hemorrhages
  branch retinal vein occlusion:
    stage: 3
    stage_source: model
    spellings: [BRVO]
    kind_of: [retinal vein occlusion]
    descriptions:
      - dark cysts and thickening in half of the macula
      - lopsided intraretinal fluid with shadows from hemorrhages
  central retinal vein occlusion:
    stage: 3
    stage_source: model
    spellings: [CRVO]
    kind_of: [retinal vein occlusion]
    descriptions:
      - marked thickening of the whole macula with dark cysts
      - large central cysts with subretinal fluid
  retinal artery occlusion:
    stage: 3
    stage_source: paper
    spellings: [RAO]
    mentions: [artery occlusion, arterial occlusion]
    descriptions:
      - bright swollen inner retinal layers
      - a bright inner retina that shadows the outer layers
      - thinned inner layers over a preserved outer retina
  branch retinal artery occlusion:
    stage: 3
    stage_source: model
    spellings: [BRAO]
    kind_of: [retinal artery occlusion]
    descriptions:
      - bright swollen inner layers in part of the macula
      - one sector of thinned inner retinal layers
  central retinal artery occlusion:
    stage: 3
    stage_source: model
    spellings: [CRAO]
    kind_of: [retinal artery occlusion]
    descriptions:
      - bright swollen inner layers across the whole macula
      - a bright inner retina that spares the foveal center
  glaucoma:
    stage: 3
    stage_source: paper
    mentions: [glaucomatous, POAG, PACG]
    descriptions:
      - a thin retinal nerve fiber layer
      - thinning of the ganglion cell layer
      - a deep optic cup with a thin rim

  # Vitreomacular interface
  epiretinal membrane:
    stage: 1
    stage_source: paper
    spellings: [ERM, macular pucker]
    descriptions:
      - a thin bright line on the retinal surface
      - a wrinkled inner surface with a flattened foveal dip
      - a bright surface membrane over a thickened retina
  vitreomacular interface disease:
    stage: 1
    stage_source: paper
    spellings: [VID, vitreomacular interface disorder]
    descriptions:
      - a vitreous membrane pulling on the fovea
      - a gap or split in the foveal layers
      - a peaked fovea distorted by traction
  vitreomacular traction:
    stage: 1
    stage_source: model
    spellings: [VMT]
    kind_of: [vitreomacular interface disease]
    descriptions:
      - a vitreous membrane pulling on the fovea
      - a peaked fovea with small dark cysts
  lamellar macular hole:
    stage: 1
    stage_source: model
    spellings: [lamellar hole, LMH]
    kind_of: [vitreomacular interface disease]
    descriptions:
      - a partial-thickness gap in the inner fovea
      - an irregular foveal dip over an intact outer retina
  macular hole:
    stage: 2
    stage_source: paper
    spellings: [MH]
    kind_of: [vitreomacular interface disease]
    mentions: [foveal hole, FTMH]
    descriptions:
      - a full-thickness gap at the fovea
      - a foveal gap with raised edges and dark cysts
  macular hole stage 1:
    stage: 2
    stage_source: paper
    kind_of: [macular hole]
    descriptions:
      - a foveal cyst under vitreous traction
      - a lost foveal dip with no full-thickness gap
  macular hole stage 2:
    stage: 2
    stage_source: paper
    kind_of: [macular hole]
    descriptions:
      - a small full-thickness gap at the fovea
      - a narrow foveal gap with an attached flap
  macular hole stage 3:
    stage: 1
    stage_source: paper
    kind_of: [macular hole]
    descriptions:
      - a wide foveal gap under a floating operculum
      - a large full-thickness gap with swollen cystic edges
  macular hole stage 4:
    stage: 1
    stage_source: paper
    kind_of: [macular hole]
    descriptions:
      - a wide foveal gap with a fully detached vitreous
      - a large full-thickness gap with no vitreous attachment
