import subprocess
import sys

for name in ("pipeline", "decoding", "search", "rows", "grading", "random_weights"):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
