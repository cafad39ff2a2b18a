"""The cases of the calibration study, and the truths that they are checked against."""
