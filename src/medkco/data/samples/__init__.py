"""Manifests, patient ids, splits and the `SampleTable`."""
