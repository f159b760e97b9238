//! The results as an SVG bar chart.

use crate::{
    measure::{Figures, Row},
    report::number,
    server::Server,
    workload::Role,
};

const WIDTH: u32 = 780;
const MARGIN: u32 = 20;
const BARS_START: u32 = 330;
const LONGEST_BAR: f64 = 360.0;
const LINE: u32 = 18;
const GAP: u32 = 14;

/// Draws CPU per request. The workloads span orders of magnitude, so each has its own linear scale.
pub(crate) fn draw(rows: &[Row<'_>]) -> String {
    let mut shapes = vec![
        format!(
            r#"<text x="{MARGIN}" y="30" font-size="16" font-weight="600">Server CPU per request</text>"#
        ),
        format!(
            r#"<text x="{MARGIN}" y="48" opacity="0.7">Shorter is better. Each workload has its own scale.</text>"#
        ),
    ];
    let mut y = 80;
    for row in rows {
        let bars: Vec<_> = row
            .figures
            .iter()
            .filter(|figures| is_charted(figures))
            .collect();
        if bars.len() < 2 {
            continue;
        }
        let longest = bars
            .iter()
            .map(|figures| figures.cpu_micros)
            .fold(0.0, f64::max);
        shapes.push(format!(
            r#"<text x="{MARGIN}" y="{y}" font-weight="600">{}</text>"#,
            row.name
        ));
        for figures in bars {
            shapes.push(bar(figures, y, figures.cpu_micros / longest * LONGEST_BAR));
            y += LINE;
        }
        y += GAP;
    }
    let height = y - GAP;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 role="img" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328">
<title>Server CPU per request</title>
<rect width="100%" height="100%" fill="#fff"/>
{}
</svg>
"##,
        shapes.join("\n")
    )
}

/// The TypeScript SDK's bars would flatten all the others, and a baseline is no peer.
fn is_charted(figures: &Figures<'_>) -> bool {
    figures.entrant.server != Server::Typescript
        && !matches!(figures.entrant.role, Role::Baseline { .. })
}

fn bar(figures: &Figures<'_>, y: u32, length: f64) -> String {
    let server = figures.entrant.server;
    let colour = if server == Server::Edge {
        "#0969da"
    } else {
        "#afb8c1"
    };
    let end = f64::from(BARS_START) + length;
    [
        format!(
            r#"<text x="{}" y="{y}" text-anchor="end">{server}</text>"#,
            BARS_START - 8
        ),
        format!(
            r#"<rect x="{BARS_START}" y="{}" width="{length:.1}" height="13" fill="{colour}"/>"#,
            y - 11
        ),
        format!(
            r#"<text x="{:.1}" y="{y}">{} µs</text>"#,
            end + 6.0,
            number(figures.cpu_micros)
        ),
    ]
    .concat()
}
