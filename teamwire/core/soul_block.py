"""The marks around our part of SOUL.md. The Hermes plugin needs them too, so they stand alone."""

import re

BEGIN = "<!-- teamwire:begin (apply rewrites this block; write your own text outside it) -->"
END = "<!-- teamwire:end -->"
BLOCK = re.compile(r"<!-- teamwire:begin\b.*?<!-- teamwire:end -->", re.DOTALL)
