"""What a run did, for the person who must decide whether to deploy its result."""
