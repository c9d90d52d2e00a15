"""Rules that derive the labels of a knowledge pack from English report text."""
