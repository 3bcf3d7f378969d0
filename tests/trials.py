"""An executor that spares sweeps and tuning the start of worker processes."""

from rlrun.experiments.executors.trial import run_job


class InThisProcess:
    """Does its jobs one after another, and notes how many trials it held at once."""

    def __init__(self):
        self.waiting = []
        self.most_trials = 0

    def submit(self, job):
        self.waiting.append(job)
        self.most_trials = max(self.most_trials, sum(bool(one.run) for one in self.waiting))

    def poll(self):
        job, events = self.waiting.pop(0), []
        ended = run_job(job, events.append)
        return [(job.number, event) for event in (*events, ended)]

    def set_cutoffs(self, cutoffs):
        """No job is running between two polls."""

    def stop(self):
        """No job is running between two polls."""
