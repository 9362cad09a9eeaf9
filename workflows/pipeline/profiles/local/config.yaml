# Steps run side by side for as long as these cores and this memory last.
cores: all
resources:
  mem_mb: 8000

# To give a step other than what the Snakefile says:
# set-threads:
#   fit: 8
# set-resources:
#   fit: {mem_mb: 8000}

keep-going: true
rerun-incomplete: true
show-failed-logs: true
