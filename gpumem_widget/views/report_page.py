"""The report's page: the answer first, and the evidence one click below it."""

from collections.abc import Iterator
from dataclasses import replace

from gpumem_widget.model.ledger import card_label
from gpumem_widget.model.report import Cause, Profile, Remedy, Report
from gpumem_widget.model.units import count, one_line, size
from gpumem_widget.views import charts
from gpumem_widget.views.document import (
    Bars,
    Block,
    Code,
    Details,
    Heading,
    Page,
    Part,
    Slot,
    Table,
    Text,
)
from gpumem_widget.views.pages import evidence, holders_table, ledger_bars
from gpumem_widget.views.palette import COLOURS


def report_page(report: Report, *, plain: bool = False) -> Page:
    """Return the page. A `plain` one is for text, where nothing can be clicked open."""
    badges = [*(["replay"] * report.replay), *([report.cause.value] if report.cause else [])]
    blocks: list[Block] = [Heading(report.headline, badges)]
    if report.lines:
        lines = report.lines if len(report.lines) <= 3 else (report.lines[0], *report.lines[-2:])
        width = max(len(line.label) for line in lines) + 1
        located = (
            f"{line.label + ':' * bool(line.source):<{width}} {one_line(line.source, 160)}"
            for line in lines
        )
        blocks.append(Code("\n".join(located)))
    blocks.append(Text(report.explanation, "Cause" if report.cause else ""))
    for remedy in report.remedies[:1]:
        blocks += [*_remedy(remedy, "Fix"), Slot("free")]
    bars = ledger_bars(report.ledger, report.holders)
    blocks += [bars] if bars.parts else []
    roomy = [
        c for c in report.other_cards if (c.free or 0) > (report.requested or (c.total or 0) // 2)
    ]
    blocks += [Text(f"{card_label(card)} has {size(card.free)} free.") for card in roomy[:3]]
    blocks += [Text(note, quiet=True) for note in filter(None, (report.running, *report.notes))]
    if len(report.remedies) > 1:
        others = [
            block
            for n, remedy in enumerate(report.remedies[1:], 2)
            for block in _remedy(remedy, str(n))
        ]
        blocks.append(Details("Other remedies", others, in_text=True))
    if report.contributors:
        shares = [Text(contributor.text, "Also") for contributor in report.contributors]
        blocks.append(Details("What else took a share", shares, in_text=True))
    found, slots = evidence(
        report.holders, report.pools, report.segment_map, list(_against_gaps(report))
    )
    if plain and report.holders:
        blocks.append(Details("Largest holders", [holders_table(report.holders[:5])], in_text=True))
    elif found:
        title = "Holders and segments" if report.holders else "Segments"
        blocks.append(Details(title, found, open=report.cause in (Cause.FRAGMENTATION, None)))
    if (profile := report.profile) is not None:
        title = (
            "The peak, and the lines that held it" if profile.points else "The lines that hold it"
        )
        blocks.append(
            Details(title, profile_blocks(profile, 10 if plain else 40), in_text=True, open=True)
        )
        slots |= {"chart": lambda: charts.profile_chart(profile)} if profile.points else {}
    if report.other_failures:
        listed = [Text(text) for text in report.other_failures]
        blocks.append(Details(count(len(listed), "other failure"), listed, in_text=True))
    if report.traceback:
        blocks.append(
            Details(
                "Original traceback" if report.time else "The message", [Code(report.traceback)]
            )
        )
    return Page(blocks, slots, alert=report.is_gpu_oom)


def _remedy(remedy: Remedy, label: str) -> Iterator[Block]:
    text = remedy.text
    if remedy.returns:
        verdict = {
            True: ", which covers this request",
            False: ", which alone does not cover this request",
            None: "",
        }
        text += f" Returns {size(remedy.returns)}{verdict[remedy.covers]}."
    yield Text(text + " Run this, then the failed cell:" * remedy.rerun, label)
    if remedy.code:
        yield Code(remedy.code, copyable=True)


def _against_gaps(report: Report) -> Iterator[Block]:
    if report.requested and report.segment_map is not None:
        parts = [
            Part("the request", report.requested, COLOURS["request"]),
            Part("free", report.ledger.free, COLOURS["free"]),
        ]
        names = ("largest gap", "next gap", "next gap")
        parts += [
            Part(name, gap, COLOURS["stranded"])
            for name, gap in zip(names, report.segment_map.gaps)
        ]
        yield Bars(parts, max(part.size or 0 for part in parts), stacked=False)


def profile_blocks(profile: Profile, limit: int) -> list[Block]:
    """Return a trace's chart, and the lines that held memory at its peak."""
    rows = [
        (
            share.line.label if share.line else "no stack was recorded",
            size(share.bytes),
            f"{share.blocks:,}",
            f"`{share.line.source}`" if share.line and share.line.source else "",
        )
        for share in profile.lines[:limit]
    ]
    peak: list[Block] = (
        [Slot("chart"), Text(f"Allocated peaked at {size(profile.peak)}.")]
        if profile.points
        else []
    )
    return [
        *peak,
        Table(("line", "bytes", "blocks", ""), rows, "lrrl"),
        *(Text(n, quiet=True) for n in profile.notes),
    ]


def profile_page(profile: Profile) -> Page:
    """Return the page of `%%gpumem`."""
    heading = Heading(
        f"Allocated peaked at {size(profile.peak)}, which is {size(profile.peak - profile.start)} "
        f"above its start, and ended at {size(profile.end)}."
    )
    blocks = [Slot("chart"), *profile_blocks(replace(profile, points=()), 20)]
    return Page(
        [heading, *blocks],
        {"chart": lambda: charts.profile_chart(profile)} if profile.points else {},
    )
