"""Getting `runsc`, and learning what a build of it can do."""
