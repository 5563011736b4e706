"""Confidence intervals, cluster-robust covariances and hypothesis tests."""
