"""A library as a package for a firmware build system or the web: the same folder, with more files."""

from graven.packaging.package import PackageFormat, package

__all__ = ["PackageFormat", "package"]
