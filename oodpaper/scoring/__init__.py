"""What all detectors share: passes, fitting, thresholds, saving and serving."""
