"""A recipe's folder and job, and the pool or cluster that performs it."""
