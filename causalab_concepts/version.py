"""The package version, which the build also reads."""

VERSION = "0.6.0"
