"""The image-text model: its towers, inference interface, storage and export formats."""
