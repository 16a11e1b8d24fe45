import os
import pickle
import sys
from pathlib import Path

folder = Path(sys.argv[2])
try:
    results = pickle.loads((folder / "query").read_bytes()).answer(sys.argv[1])
except Exception as error:
    sys.exit(str(error) or type(error).__name__)
(folder / "results").write_bytes(pickle.dumps(results))
# A crash while a runtime shuts down would say nothing about its results.
os._exit(0)
