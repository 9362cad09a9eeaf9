# Each step is a job. Every node must see the working folder, and have bigridge on its PATH.
executor: slurm
jobs: 20
slurm-status-command: squeue  # With sacct, a cluster without accounting would be waited on for ever.

default-resources:
  # Five minutes before its time limit, a step saves its work and ends. The retry resumes it.
  slurm_extra: "'--signal=TERM@300'"
  # slurm_partition: compute
  # slurm_account: my-project
retries: 5

# To give a step other than what the Snakefile says. runtime is in minutes, and must be well over 5.
# set-threads:
#   fit: 16
# set-resources:
#   fit: {mem_mb: 64000, runtime: 240}

latency-wait: 60  # seconds for a job's files to show on a shared disk
keep-going: true
rerun-incomplete: true
show-failed-logs: true
