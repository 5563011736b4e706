"""Learners that predict the outcome and the treatments from the controls, out of fold."""
