"""Import of a hospital archive: a tree of DICOM files and a table of reports."""
