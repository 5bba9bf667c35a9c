"""The former name of `version_of`."""

from daskfacesr.io.files import version_of

stamp_of = version_of
