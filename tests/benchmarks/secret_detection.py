"""Measures secret detection: recall, false positives and CPU time. See docs/security.md.

python tests/benchmarks/secret_detection.py recall [--seed N] [--development]
python tests/benchmarks/secret_detection.py false-positives [--stride N] [--offset N]
python tests/benchmarks/secret_detection.py speed
"""

import argparse
import json
import runpy
import subprocess
import sysconfig
import time
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

from missionlog.events.secret_detection import find_secrets, may_contain_secret

TESTS = Path(__file__).parents[1]
BASELINE = "650d5fb:events/masking.py"  # the rules of release 0.4.0


def load_baseline():
    namespace = {}
    exec(subprocess.check_output(["git", "show", BASELINE], cwd=TESTS), namespace)
    return namespace


def is_covered(sample, spans):
    """A sample counts only if one span covers every byte of its secret."""
    start = sample.text.index(sample.secret)
    return any(span[0] <= start and start + len(sample.secret) <= span[1] for span in spans)


def measure_recall(options):
    generate_samples = runpy.run_path(str(TESTS / "dummy_secrets.py"))["generate_samples"]
    samples = generate_samples(options.seed, held_out=not options.development)
    for label, find_spans in ("0.4.0", load_baseline()["Masker"]._named), ("now", find_secrets):
        misses = [one for one in samples if not is_covered(one, find_spans(one.text.encode()))]
        found = len(samples) - len(misses)
        print(f"{label}: {found} of {len(samples)}, {found / len(samples):.1%}")
    print("Misses:", dict(Counter(miss.category for miss in misses)))
    for miss in misses if options.verbose else ():
        print(repr(miss.text))


def measure_false_positives(options):
    """Every match in the source of installed packages counts, their sample credentials too."""
    paths = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    find_baseline_spans = load_baseline()["Masker"]._named
    totals = Counter()
    for path in paths[options.offset :: options.stride]:
        data = path.read_bytes()
        spans = find_secrets(data)
        totals.update(files=1, bytes=len(data), now=len(spans))
        totals["0.4.0"] += len(find_baseline_spans(data))
        for start, end, _ in spans if options.verbose else ():
            print(path.name, data[max(0, start - 30) : start], data[start:end][:50])
    megabytes = totals["bytes"] / 1e6
    print(f"{totals['files']} files, {megabytes:.1f} MB")
    for label in ("0.4.0", "now"):
        print(f"{label}: {totals[label]} matches, {totals[label] / megabytes:.2f} per MB")


def measure_speed(_):
    """Times the check that every stored value passes through."""
    prose = " ".join(topics.values()).encode()
    rows = [
        {"id": index, "key": f"order-{index}", "max_tokens": 512, "url": "https://example.com/a"}
        | {"note": prose[index * 80 : index * 80 + 80].decode(errors="ignore")}
        for index in range(3_000)
    ]
    checks = {"0.4.0": load_baseline()["_HINT"].search, "now": may_contain_secret}
    for kind, text in ("prose", prose), ("JSON", json.dumps(rows).encode()):
        for size in (400, 100_000):
            chunks = [text[start : start + size] for start in range(0, 400_000, size)]
            for label, check in checks.items():
                seconds = []
                for _ in range(9):
                    started = time.process_time()
                    hit_count = sum(bool(check(chunk)) for chunk in chunks)
                    seconds.append(time.process_time() - started)
                rate = f"{min(seconds) / 0.4 * 1000:.1f} ms/MB"
                print(f"{kind}, {size} bytes, {label}: {rate}, {hit_count}/{len(chunks)} hits")


if __name__ == "__main__":
    measurements = {
        "recall": measure_recall,
        "false-positives": measure_false_positives,
        "speed": measure_speed,
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--offset", type=int, default=0)
    parser.add_argument("--verbose", action="store_true")
    arguments = parser.parse_args()
    measurements[arguments.measurement](arguments)
