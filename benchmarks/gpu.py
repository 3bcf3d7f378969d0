"""Updates a second on one card: rlrun's CUDA graph against its own eager update and against Stable-Baselines3."""

from benchmarks.harness import against, common_flags, measure, middle, pin_to_one_core, print_table, ratio
from benchmarks.workloads import WORKLOADS

TIMES_SB3 = 5


def main() -> None:
    parser = common_flags(__doc__)
    parser.add_argument("--device", default="cuda")
    flags, rows = parser.parse_args(), []
    pin_to_one_core()
    for name, work in WORKLOADS.items():
        rounds = [
            [measure(trainer, work, seed, flags.rivals, flags.device) for trainer in ("torch", "eager", "sb3")]
            for seed in range(flags.rounds)
        ]
        graph, eager, sb3 = map(list, zip(*rounds, strict=True))
        rates = (f"{work.total_updates / middle(runs, 'seconds'):,.0f}" for runs in (sb3, eager, graph))
        rows.append((name, *rates, f"{ratio(graph, eager):.3g}", against(ratio(graph, sb3), TIMES_SB3)))
    print_table(
        f"Updates a second on {flags.device}", ("workload", "SB3", "eager", "graph", "times eager", "times SB3"), rows
    )


if __name__ == "__main__":
    main()
