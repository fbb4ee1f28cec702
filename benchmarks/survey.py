"""Everything that users call, on small, real and large inputs, beside the fastest peer.

    python benchmarks/survey.py [--only REGEX] [--full] [--data FOLDER] [--cpu]

It prints each row to stderr as it goes, and ends with Markdown tables on stdout. A row runs in a
process of its own, and goes from vectors to the result: a job's time includes the search that it
needs, and so does its peer's. A peer that outlasts both --patience and 2.5 times our time is
stopped, and counts as that slow. Rows that have not started after --minutes are counted as left
out. Run `embedgeom demo` once before, so that few kernels remain to be compiled.
"""

import argparse
import math
import multiprocessing
import re
import resource
import sys
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import psutil
import survey_files
import survey_jobs
from common import describe_machine
from survey_rows import Launched, OwnTime

MOST_CALLS, SECONDS_A_ROW = 20, 0.5


@dataclass(frozen=True)
class Found:
    table: str
    name: str
    seconds: float
    gigabytes: float
    peer: str = ""
    theirs: float = math.nan
    is_bound: bool = False
    """Whether the peer was stopped."""

    @property
    def ratio(self):
        return self.theirs / self.seconds

    @property
    def is_short(self):
        return self.ratio < (2 if self.theirs > 0.1 else 1)

    def cells(self):
        own, bound = (
            [self.name, f"{self.seconds:.3g}", f"{self.gigabytes:.2f}"],
            ">" * self.is_bound,
        )
        if not self.peer:
            return own
        ratio = f"{bound}{self.ratio:.{1 + (self.ratio < 1)}f}x" + r" \*" * self.is_short
        return [*own, self.peer, f"{bound}{self.theirs:.3g}", ratio]


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def best_of(call, clock, sender):
    """Send the least seconds so far after each call, with the bytes that the calls have added."""
    before, best, spent = psutil.Process().memory_info().rss, math.inf, 0.0
    for number in range(1, MOST_CALLS + 1):
        started = clock()
        result = call()
        spent += (seconds := clock() - started)
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        if isinstance(result, Launched):
            sender.send((seconds if clock is cpu_seconds else result.seconds, result.peak))
            return
        best = min(best, float(result) if isinstance(result, OwnTime) else seconds)
        sender.send((best, peak))
        # The first call also loads kernels and imports, so all but a long one are made again.
        if spent > (SECONDS_A_ROW if number > 1 else 4 * SECONDS_A_ROW):
            return


def in_own_process(call, clock, patience=math.inf):
    """Seconds and bytes. The seconds are infinite if patience ran out, and NaN if it failed."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=best_of, args=(call, clock, sender))
    process.start()
    sender.close()
    watched = psutil.Process(process.pid)
    its_clock = (lambda: sum(watched.cpu_times()[:4])) if clock is cpu_seconds else clock
    found, since = (math.inf, 0), its_clock()
    try:
        while its_clock() - since < patience:
            if receiver.poll(0.05):
                found, since = receiver.recv(), its_clock()
    except EOFError:
        process.join()
        return (math.nan, 0) if process.exitcode else found
    for each in (*watched.children(recursive=True), watched):
        each.kill()
    process.join()
    return found


def measure(row, options):
    clock = cpu_seconds if options.cpu else time.perf_counter
    ours, peers = row.prepare()
    seconds, peak = in_own_process(ours, clock)
    patience, times = max(options.patience, 2.5 * seconds), {}
    is_compared = not (options.no_peers or math.isnan(seconds))
    for name, peer in peers(is_full=options.full).items() if is_compared else ():
        # A later peer gets only the time to beat.
        to_beat = min(times.values(), default=math.inf)
        theirs, _ = in_own_process(peer, clock, min(patience, 1.2 * to_beat + 0.5))
        if not math.isnan(theirs):
            times[name] = theirs
    own = row.table, row.name, seconds, peak / 1e9
    if not times:
        return Found(*own)
    peer = min(times, key=times.get)
    is_bound = math.isinf(times[peer])
    return Found(*own, peer, patience if is_bound else times[peer], is_bound)


def print_table(title, header, lines):
    if lines:
        print(f"\n## {title}\n")
        for cells in (header, ["---"] * len(header), *lines):
            print(f"| {' | '.join(cells)} |")


def print_tables(found):
    """Rows with a peer come worst ratio first, and the others slowest first."""
    header = ["Case", "Seconds", "GB added", "Fastest peer", "Its seconds", "Speed-up"]
    for title in ("Functions", "Readers"):
        rows = [row for row in found if row.table == title and row.peer]
        rows.sort(key=lambda row: row.ratio)
        print_table(f"{title}, beside a peer", header, [row.cells() for row in rows])
    rest = [row for row in found if not row.peer and row.table not in survey_jobs.INTERFACES]
    rest.sort(key=lambda row: -row.seconds)
    print_table("With no peer", header[:3], [row.cells() for row in rest])
    by_job = {}
    for row in (row for row in found if row.table in survey_jobs.INTERFACES):
        by_job.setdefault(row.name.rpartition(", ")[0], {})[row.table] = row.seconds
    lines = [
        [name, *(f"{own[way]:.3g}" if way in own else "" for way in survey_jobs.INTERFACES)]
        for name, own in sorted(by_job.items(), key=lambda each: -max(each[1].values()))
    ]
    print_table("Studies, in seconds", ["Case", *survey_jobs.INTERFACES], lines)
    print("\n\\* Under 2x a peer that takes over 0.1 s, or slower than a quicker one.")


def main():
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--only", default="", help="a regular expression for the rows' names")
    parser.add_argument("--list", action="store_true", help="print the names, and time nothing")
    parser.add_argument("--full", action="store_true", help="add extreme inputs, and DADApy")
    parser.add_argument("--scale", type=float, default=1, help="a share of the large inputs' rows")
    parser.add_argument("--data", type=Path, help="a folder with lfw_facenet and kriegeskorte92")
    parser.add_argument("--minutes", type=float, help="the default is 9.5, or no limit if --full")
    parser.add_argument("--patience", type=float, default=1.5, help="seconds to wait for a peer")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="CPU time, for a busy machine")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    deadline = time.monotonic() + 60 * (options.minutes or (math.inf if options.full else 9.5))

    with tempfile.TemporaryDirectory() as folder:
        every = [
            *survey_files.rows(Path(folder), options),
            *survey_jobs.rows(Path(folder), options),
        ]
        rows = [row for row in every if re.search(options.only, row.name)]
        rows.sort(key=lambda row: row.is_large)
        if options.list:
            return print(*(row.name for row in rows), sep="\n")
        found = []
        for row in rows:
            if time.monotonic() < deadline:
                found.append(measure(row, options))
                print(" | ".join(found[-1].cells()), file=sys.stderr, flush=True)
    print(f"{describe_machine()}; {'CPU' if options.cpu else 'wall'} time")
    print_tables([row for row in found if not math.isnan(row.seconds)])
    if left_out := [row.name for row in rows[len(found) :]]:
        print(f"\nLeft out for time: {'; '.join(left_out)}.")
    if failed := [row.name for row in found if math.isnan(row.seconds)]:
        sys.exit(f"Failed: {'; '.join(failed)}.")
    return None


if __name__ == "__main__":
    main()
