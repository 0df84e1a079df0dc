"""The report: one page that opens offline, made from the run folder alone."""
