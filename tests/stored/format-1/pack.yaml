format_version: 1
text_style: report
labels:
  normal: {stage: 2}
  spot: {stage: 1, descriptions: [a bright spot]}
  scar: {stage: 3}
  hole: {stage: 1}
