"""A run's pull request: opening and updating it, and reading what its reviewers say."""
