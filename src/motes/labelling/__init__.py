"""The server behind `motes label`: labelling, training, correcting and counting in one browser window."""
