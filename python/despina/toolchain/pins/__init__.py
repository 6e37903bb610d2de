"""`despina pins`: what a build of upstream Triton downloads, checked and fetched ahead of it."""
