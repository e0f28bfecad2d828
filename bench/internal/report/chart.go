package report

import (
	"fmt"
	"html"
	"strings"

	"github.com/pawl/pawl/bench/internal/suite"
)

// The chart is a grid of panels, one for each charted row. Sizes are in pixels.
const (
	columns     = 2
	margin      = 20
	headHeight  = 62
	panelWidth  = 460
	titleHeight = 14
	panelGap    = 34
	labelWidth  = 172
	longestBar  = 224
	barPitch    = 24
	barHeight   = 16

	pawlColour, peerColour, inkColour = "#1f6fd0", "#b4bbc4", "#1f2328"
)

func (r *Report) chart() string {
	var body strings.Builder
	top, bottom, panels := headHeight+margin, headHeight, 0
	for _, row := range r.Rows {
		entries := measured(row, false)
		if !row.Charted || len(entries) == 0 {
			continue
		}
		if panels > 0 && panels%columns == 0 {
			top = bottom + panelGap
		}
		drawPanel(&body, margin+panels%columns*panelWidth, top, row.Title, entries)
		bottom = max(bottom, top+titleHeight+len(entries)*barPitch)
		panels++
	}

	var b strings.Builder
	width, height := margin+columns*panelWidth, bottom+margin/2
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%s">`+"\n", width, height, inkColour)
	b.WriteString("<title>Records per second, by contestant</title>\n")
	// A background of its own keeps the text legible on a dark page.
	b.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	drawText(&b, margin, 28, `font-size="17" font-weight="bold"`, "Thousands of records per second")
	drawText(&b, margin, 48, `fill="#59636e"`,
		"Bars are medians; lines span the rounds. Each panel has its own scale. The broker is kfake unless it says otherwise.")
	return b.String() + body.String() + "</svg>\n"
}

func drawPanel(b *strings.Builder, left, top int, title string, entries []*suite.Entry) {
	drawText(b, left, top, `font-weight="bold"`, title)
	var most float64
	for _, e := range entries {
		most = max(most, e.Summary(suite.Rate).Max)
	}
	zero := left + labelWidth
	length := func(rate float64) int { return int(rate/most*longestBar + 0.5) }
	for i, e := range entries {
		rate, y := e.Summary(suite.Rate), top+titleHeight+i*barPitch
		middle, baseline, colour := y+barHeight/2, y+barHeight-3, peerColour
		if e.Spec.Client.IsPawl() {
			colour = pawlColour
		}
		drawText(b, zero-8, baseline, `text-anchor="end"`, e.Title)
		fmt.Fprintf(b, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`+"\n", zero, y, max(length(rate.Median), 1), barHeight, colour)
		low, high := zero+length(rate.Min), zero+length(rate.Max)
		fmt.Fprintf(b, `<path d="M%d %dv6m0 -3H%dm0 -3v6" fill="none" stroke="%s"/>`+"\n", low, middle-3, high, inkColour)
		drawText(b, high+6, baseline, `text-anchor="start"`, thousands(rate.Median))
	}
}

func drawText(b *strings.Builder, x, y int, attributes, text string) {
	fmt.Fprintf(b, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}
