# An example for workflows/cluster/on_slurm.py. Copy it to ~/.config/dask/ and fit it to your site.
jobqueue:
  slurm:
    cores: 8  # of one job
    # The kernels release the GIL, so one worker can use them all. With more, Dask would not
    # replace a job that reaches its time limit.
    processes: 1
    memory: 32GiB
    walltime: "02:00:00"
    # queue: compute
    # account: my-project
    # local-directory: /scratch

    # Workers then reuse their buffers, and read blocks three times as fast.
    job-script-prologue:
      - export MALLOC_MMAP_THRESHOLD_=4194304 MALLOC_TRIM_THRESHOLD_=16777216

    # Without this, all listens on loopback, and only jobs on this very node can connect.
    # Name the cluster's internal network: whoever reaches a Dask port can run code as you.
    # interface: ib0

    # The dashboard stays on loopback in any case, unless it is given an address here.
    # scheduler-options:
    #   dashboard_address: "127.0.0.1:8787"
