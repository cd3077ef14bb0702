"""Prints a YAML file's documents, or a Containerfile's instructions, as JSON.

It runs in the `manifests` virtualenv. `dockerfile` wraps BuildKit's parser.
"""

import json
import sys
from pathlib import Path

import dockerfile
import yaml

path = Path(sys.argv[1])
if path.suffix == ".yaml":
    print(json.dumps(list(yaml.safe_load_all(path.read_text()))))
else:
    print(json.dumps([command._asdict() for command in dockerfile.parse_file(str(path))]))
