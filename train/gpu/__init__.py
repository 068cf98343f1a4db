"""Which device a run gets, how it is used, and how busy it is."""
