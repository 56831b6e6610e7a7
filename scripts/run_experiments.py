"""Runs the downstream experiments and the ablations, and writes one report. Run it again to resume."""

import argparse
from pathlib import Path

from experiments import ablations, arrangement, segmentation
from experiments.study import Study
from teeth_ops import __version__
from teeth_ops.evaluation.report import REPORT_FORMAT, Report
from teeth_ops.io.files import read_json, write_json

EXPERIMENTS = {"arrangement": arrangement.run, "ablations": ablations.run, "segmentation": segmentation.run}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("cohort", type=Path, help="what build_cohort.py wrote")
parser.add_argument("work", type=Path, help="for models, steps that are done, and the report")
parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--budget", type=float, default=1.0, help="multiplies the updates of every training")
parser.add_argument("--size", type=float, default=1.0, help="multiplies the numbers of cases")
parser.add_argument("--device")
args = parser.parse_args()

settings, started = {"budget": args.budget, "size": args.size}, args.work / "settings.json"
if started.exists() and read_json(started) != settings:
    parser.error(f"{args.work} was started with {read_json(started)}; choose another folder")
write_json(started, settings)
study = Study(args.cohort, args.work, args.seeds, args.budget, args.size, args.device)
tables = [table for name in args.only for table in EXPERIMENTS[name](study)]
record = {"format_version": REPORT_FORMAT, "teeth_ops_version": __version__, "seeds": args.seeds} | settings
print(Report("Experiments", "All data is simulated. No figure reproduces a paper's.", record, tables).write(args.work))
