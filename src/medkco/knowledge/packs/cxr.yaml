# Chest X-rays.
# Stages: 1 = directly visible; 2 = likely given several signs; 3 = requires another examination.
format_version: 1
name: cxr
credit: >-
  Stages marked "paper", and the image, augmentation and training settings, are those of Zhang, Wu,
  Zhou and Zhou (MedKCO, CVPR 2026). Stages marked "model" and all descriptions, sentences,
  spellings and kind_of relations are model-written and have not been reviewed by a clinician.

# Padding would expose the aspect ratio, which can leak the patient's age or the acquisition site.
image: {size: 224, fit: stretch}
augmentation:
  flip: 0.5
  affine_probability: 1.0
  degrees: 10
  scale: [0.8, 1.1]
  shift: 0.06
  colour_probability: 1.0
  brightness: 0.2
  contrast: 0.2
training: {batch_size: 128, learning_rate: 5.0e-5, weight_decay: 1.0e-4}

text_style: report
templates: ["{}", "chest x-ray: {}", "chest radiograph: {}"]
sentences:
  positive: ["{}", "evidence of {}", "the film shows {}"]
  negative: ["no {}", "no evidence of {}", "there is no sign of {}"]
  uncertain: ["possible {}", "cannot exclude {}", "findings may represent {}"]

labels:
  # Normal and negated findings
  normal:
    stage: 2
    stage_source: paper
    spellings: [no finding, healthy, no disease]
    mentions: [no acute intrathoracic process]
    positive: [normal chest, no acute cardiopulmonary abnormality, the lungs are clear]
    negative: [the chest is abnormal, an abnormality is present]
    uncertain: [probably a normal chest, no definite abnormality]
    descriptions:
      - clear lungs and a normal heart size
      - clear lungs with sharp costophrenic angles
      - well aerated lungs with a normal mediastinum
  no lung opacity:
    stage: 1
    stage_source: model
    positive: [no lung opacity, no evidence of lung opacity, no focal airspace opacity]
    descriptions:
      - lungs free of focal opacity
      - evenly aerated lungs with no airspace shadowing
  abnormal without lung opacity:
    stage: 2
    stage_source: model
    spellings: [no lung opacity / not normal]
    descriptions:
      - an abnormality other than airspace opacity
      - an abnormal chest with no consolidation
  no pneumothorax:
    stage: 2
    stage_source: model
    positive: [no pneumothorax, no evidence of pneumothorax, there is no pneumothorax]
    descriptions:
      - lung markings that reach the chest wall
      - expanded lungs with no visible pleural line
  no COVID-19:
    stage: 3
    stage_source: model
    spellings: [COVID-19 negative, non-COVID]
    positive: [no COVID-19, no evidence of COVID-19]
    descriptions:
      - lungs without bilateral peripheral hazy opacities
      - no typical peripheral ground-glass pattern

  # Lungs
  lung opacity:
    stage: 1
    stage_source: paper
    spellings: [opacity, airspace opacity, pulmonary opacity]
    mentions: [opacification, airspace disease, airspace process, airspace shadowing]
    descriptions:
      - an area of increased density in the lung
      - hazy or patchy shadowing in the lung
      - a white patch that obscures the lung markings
  consolidation:
    stage: 1
    stage_source: paper
    kind_of: [lung opacity]
    mentions: [consolidated, consolidative]
    descriptions:
      - dense airspace opacity with air bronchograms
      - uniform opacity filling a lobe or segment
      - dense opacity that obscures the heart border or diaphragm
  infiltration:
    stage: 2
    stage_source: paper
    spellings: [infiltrate]
    kind_of: [lung opacity]
    mentions: [infiltrative]
    unrelated_terms: [fatty infiltration, infiltrative]
    descriptions:
      - patchy ill-defined opacity in the lung
      - hazy streaky opacities with blurred lung markings
  atelectasis:
    stage: 2
    stage_source: paper
    kind_of: [lung opacity]
    mentions:
      [atelectatic, atelectases, lobar collapse, lobe collapse, collapsed lobe, segmental collapse,
       collapsed lung, atelectasis or scar, atelectasis or scarring]
    descriptions:
      - linear or band-like opacity at a lung base
      - opacity with volume loss and a raised diaphragm
      - a wedge-shaped opacity with a displaced fissure
  edema:
    stage: 2
    stage_source: paper
    spellings: [pulmonary edema, lung edema]
    kind_of: [lung opacity]
    mentions: [edematous]
    unrelated_terms:
      [soft tissue edema, subcutaneous edema, leg edema, extremity edema, peripheral edema,
       chest wall edema]
    descriptions:
      - bilateral hazy opacities around the hila
      - congested blurred vessels with septal lines
      - diffuse symmetric interstitial and airspace opacities
  pneumonia:
    stage: 2
    stage_source: paper
    kind_of: [lung opacity]
    mentions: [bronchopneumonia, pneumonic]
    descriptions:
      - patchy airspace opacity in the lung
      - focal consolidation with air bronchograms
      - ill-defined opacities in one or more lobes
  bacterial pneumonia:
    stage: 3
    stage_source: model
    kind_of: [pneumonia]
    descriptions:
      - dense consolidation of a lobe or segment
      - focal airspace opacity with air bronchograms
  viral pneumonia:
    stage: 3
    stage_source: model
    kind_of: [pneumonia]
    descriptions:
      - bilateral hazy interstitial opacities
      - streaky opacities around the hila with bronchial wall thickening
  COVID-19:
    stage: 3
    stage_source: model
    spellings: [COVID, COVID-19 pneumonia, COVID-19 positive]
    kind_of: [viral pneumonia]
    mentions: [SARS-CoV-2, coronavirus, nCoV]
    descriptions:
      - bilateral peripheral ground-glass opacities
      - patchy hazy opacities in both lower zones
      - multifocal peripheral consolidation without pleural fluid
  fungal pneumonia:
    stage: 3
    stage_source: model
    kind_of: [pneumonia]
    mentions: [pneumocystis, aspergillosis]
    descriptions:
      - nodular opacities, some with cavities
      - diffuse ground-glass opacities around the hila
  tuberculosis:
    stage: 3
    stage_source: model
    spellings: [TB, pulmonary tuberculosis]
    mentions: [tuberculous]
    descriptions:
      - patchy upper zone opacity with cavities
      - many tiny nodules throughout both lungs
      - apical scarring with enlarged hilar nodes
  acute respiratory distress syndrome:
    stage: 3
    stage_source: model
    spellings: [ARDS]
    kind_of: [lung opacity]
    descriptions:
      - diffuse bilateral airspace opacities
      - widespread dense opacities with a normal heart size
  emphysema:
    stage: 2
    stage_source: paper
    mentions: [emphysematous]
    unrelated_terms:
      [subcutaneous emphysema, surgical emphysema, soft tissue emphysema, mediastinal emphysema,
       chest wall emphysema]
    descriptions:
      - overinflated dark lungs with flat diaphragms
      - lucent lungs with sparse markings and bullae
  fibrosis:
    stage: 3
    stage_source: paper
    spellings: [pulmonary fibrosis, lung fibrosis]
    mentions: [fibrotic]
    unrelated_terms: [cystic fibrosis]
    descriptions:
      - coarse reticular opacities with volume loss
      - linear scarring that distorts the lung markings
  lung lesion:
    stage: 3
    stage_source: paper
    spellings: [pulmonary lesion]
    kind_of: [lung opacity]
    descriptions:
      - a focal rounded opacity in the lung
      - a nodule, mass or cavity in the lung
  nodule:
    stage: 3
    stage_source: paper
    spellings: [lung nodule, pulmonary nodule]
    kind_of: [lung lesion]
    mentions: [nodular, micronodule]
    unrelated_terms: [nodular, thyroid nodule]
    descriptions:
      - a small round opacity in the lung
      - a well-defined spot under three centimeters wide
  mass:
    stage: 2
    stage_source: paper
    spellings: [lung mass, pulmonary mass]
    kind_of: [lung lesion]
    unrelated_terms:
      [mass effect, body mass, bone mass, breast mass, thyroid mass, neck mass, abdominal mass]
    descriptions:
      - a large rounded opacity in the lung
      - a dense lobulated opacity over three centimeters wide

  # Pleura
  pleural effusion:
    stage: 2
    stage_source: paper
    spellings: [effusion]
    mentions: [pleural fluid, hydrothorax, hydropneumothorax, hemothorax]
    unrelated_terms: [pericardial effusion, joint effusion]
    descriptions:
      - blunting of a costophrenic angle
      - dense basal opacity with a meniscus
      - layering fluid that obscures the diaphragm
  pneumothorax:
    stage: 2
    stage_source: paper
    spellings: [PTX]
    mentions: [pneumothoraces, hydropneumothorax, hemopneumothorax, pleural air]
    descriptions:
      - a thin pleural line with no lung markings beyond
      - a lucent rim of air around a collapsed lung
      - air in the pleural space at the apex
  pleural thickening:
    stage: 3
    stage_source: paper
    kind_of: [other pleural abnormality]
    mentions:
      [thickened pleura, apical capping, fissural thickening, pleural capping, apical thickening,
       biapical thickening]
    descriptions:
      - a dense band along the inner chest wall
      - an irregular cap over the lung apex
  other pleural abnormality:
    stage: 3
    stage_source: paper
    spellings: [pleural other]
    mentions: [pleural plaque, pleural calcification, pleural scarring]
    descriptions:
      - thickening or scarring of the pleura
      - calcified plaques along the chest wall or diaphragm

  # Heart, mediastinum, bones and devices
  cardiomegaly:
    stage: 2
    stage_source: paper
    spellings: [enlarged heart]
    kind_of: [enlarged cardiomediastinum]
    mentions:
      [cardiac enlargement, large heart, enlarged cardiac silhouette, increased heart size,
       increased cardiothoracic ratio, borderline heart, heart is enlarged]
    absence_terms: [normal heart, normal cardiac, normal cardiomediastinal]
    descriptions:
      - an enlarged cardiac silhouette
      - a heart wider than half of the chest
  enlarged cardiomediastinum:
    stage: 2
    stage_source: paper
    mentions:
      [widened mediastinum, mediastinal widening, enlarged mediastinum, enlarged cardiomediastinal,
       prominent mediastinum]
    descriptions:
      - a widened mediastinal contour
      - a broad heart and mediastinal silhouette
  hernia:
    stage: 2
    stage_source: paper
    mentions: [herniation]
    unrelated_terms: [disc herniation]
    descriptions:
      - a rounded opacity with an air-fluid level behind the heart
      - stomach or bowel gas above the diaphragm
  fracture:
    stage: 3
    stage_source: paper
    mentions: [fractured]
    descriptions:
      - a break in a rib or clavicle
      - a step or lucent line across a bone
  support devices:
    stage: 1
    stage_source: paper
    mentions:
      [catheter, tube, pacemaker, pacer, defibrillator, ICD, AICD, PICC, ETT, central line,
       venous line, arterial line, jugular line, subclavian line, IJ line, chest port, Port-A-Cath,
       drain, stent, stimulator, prosthetic valve, valve prosthesis]
    descriptions:
      - tubes and lines over the chest
      - a catheter, breathing tube or pacemaker
