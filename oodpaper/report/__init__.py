"""The statistics, tables and figures that several chapters, or the comparison report, share."""
