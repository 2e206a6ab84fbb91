#let report = json(bytes(sys.inputs.report))
#let (text-color, muted-color, border-color) = (rgb("#1c2130"), rgb("#586074"), rgb("#d5d9e2"))
#let outcome-colors = ("DETECTED": rgb("#a4161a"), "INCONCLUSIVE": rgb("#7a4b00"), "NOT SEEN": rgb("#17603a"))
#let format-outcome(outcome) = text(weight: "bold", fill: outcome-colors.at(outcome, default: muted-color), outcome)
#let specimen = report.details.at(0).at(1)

#set document(title: "Smear report")
#set text(
  size: 9.5pt,
  fill: text-color,
  font: ("Noto Sans", "Segoe UI", "Helvetica Neue", "Liberation Sans", "DejaVu Sans", "Libertinus Serif"),
)
#set page(
  paper: "a4",
  margin: (x: 18mm, top: 20mm, bottom: 24mm),
  header: context if here().page() > 1 { text(size: 8pt, fill: muted-color, specimen) },
  footer: context text(size: 7.5pt, fill: muted-color)[
    #report.notice \
    Report #report.id#if report.model_version != none [, model #report.model_version]
    #h(1fr) Page #counter(page).display("1 of 1", both: true)
  ],
)
#set table(stroke: (_, y) => (bottom: 0.5pt + border-color), inset: (x: 0pt, y: 5pt), column-gutter: 0pt)
#show heading: set text(size: 11pt)
#show heading: set block(above: 18pt, below: 8pt)

#text(size: 18pt, weight: "bold")[Smear report] #h(1fr) #box(stroke: 1pt + text-color, inset: 5pt, strong(upper(report.review_status)))

#grid(
  columns: (20mm, 1fr),
  row-gutter: 6pt,
  ..report.details.map(((name, value)) => (text(fill: muted-color, name), value)).flatten(),
)

#block(width: 100%, inset: 10pt, above: 14pt, fill: rgb("#f3f4f8"), text(size: 14pt)[
  Result: #format-outcome(report.outcome)
  #if not report.complete { h(1fr) + text(size: 10pt, strong[INCOMPLETE: a field failed.]) }
])

#table(
  columns: (28mm, 36mm, 1fr),
  ..report.results.map(((name, outcome, lines)) => (strong(name), format-outcome(outcome), lines.join("\n"))).flatten(),
)

#if report.comment != none [
  = Reviewer's comment
  #report.comment
]

#if report.thumbnails.len() > 0 [
  = Parasites #text(size: 9pt, weight: "regular", fill: muted-color)[(#report.thumbnail_caption)]
  #grid(
    columns: (1fr,) * 6,
    gutter: 7pt,
    ..report.thumbnails.map(thumbnail => block(breakable: false, {
      image(bytes(thumbnail.jpeg), width: 100%, alt: thumbnail.description)
      v(-7pt)
      text(size: 6.5pt)[#strong(thumbnail.id) #thumbnail.description #text(fill: muted-color, thumbnail.status)]
    })),
  )
]

= Fields
#text(size: 8pt, table(
  columns: (10mm, 2fr, 3fr, auto),
  inset: (right: 6pt, left: 0pt, y: 3pt),
  table.header(..([No.], [File], [Examined], [Detections]).map(strong)),
  ..report.fields.enumerate(start: 1).map(((number, row)) => (number, ..row).map(str)).flatten(),
))
