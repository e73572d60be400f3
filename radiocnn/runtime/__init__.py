"""What every step needs: refusals, safe output, resumption, progress and the parallel map."""
