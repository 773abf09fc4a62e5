"""The program that lives in a sandbox. Standard library only, Python 3.9 or later.

    PID 1, the supervisor    speaks frames on stdin and stdout, relays output, enforces limits, scrubs
      the template           has imported the profile's `preload`; never sees a job's bytes
        the spare            forked ahead of time; receives one job and becomes it

All three share a uid with the job. The kernel shields PID 1 from signals that it has no handler for, and the
supervisor and the template are non-dumpable, so a job can read or change neither. A job can kill the template;
that costs it nothing but its own container.

A sandbox that is kept as a workspace runs `workspace` in PID 1, and its spare becomes `kept_template`.
"""
