"""The features' mean and covariance for any sky, the posterior that follows, and the tests of its misfit."""
