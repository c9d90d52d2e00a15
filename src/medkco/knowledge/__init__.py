"""Knowledge packs: a modality's labels, their curriculum stages and their text prompts."""
