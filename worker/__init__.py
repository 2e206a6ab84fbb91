"""The job queue, its storage, the executors that process it, and LIMS delivery."""
