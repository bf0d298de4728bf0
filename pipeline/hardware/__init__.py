"""Which device a job runs on, in which number format, and with how many threads."""
