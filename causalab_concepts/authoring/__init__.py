"""Tools for starting a study: a generated study file, drafts of pairs, and checks of both."""
