"""`slicewise demo`: the same jobs on two pools at once, one sliced and one with a job per GPU."""
