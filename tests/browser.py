"""Opening a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# The page under test may hold no script, so a frame around it looks at what it shows.
FRAME = """<!doctype html><meta charset="utf-8"><pre id="seen"></pre>
<script>
const seen = [];
function look(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  all('details').forEach(details => { details.open = true; });
  seen[frame.name] = {
    text: page.body.innerText,
    heading: page.querySelector('h1').innerText,
    tags: [...new Set(all('*').map(element => element.localName))],
    links: all('[src], [href]').map(e => e.getAttribute('src') ?? e.getAttribute('href'))
      .map(link => link.slice(0, 30)),
    pictures: all('img').map(image => image.naturalWidth > 0 && image.clientWidth > 100),
    curves: all('polyline').map(line => [...line.points].map(point => [point.x, point.y])),
    classes: all('.shares tbody tr').map(row => [
      getComputedStyle(row.querySelector('.swatch')).backgroundColor,
      ...[...row.cells].map(cell => cell.innerText),
    ]),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  };
  document.getElementById('seen').textContent = JSON.stringify(seen);
}
</script>
"""


def open_pages(folder, views):
    """What each (path, width) shows. ``folder`` takes the browser's files."""
    chromium = shutil.which('chromium') or shutil.which('chromium-browser')
    if chromium is None:
        (pytest.fail if os.environ.get('CI') == 'true' else pytest.skip)('needs chromium')
    frames = [
        f'<iframe name={index} src="{path.as_uri()}" width={width} onload="look(this)"></iframe>'
        for index, (path, width) in enumerate(views)
    ]
    (folder / 'frame.html').write_text(FRAME + ''.join(frames))
    command = [
        chromium,
        '--headless',
        '--no-sandbox',  # it refuses to start as root otherwise
        '--disable-gpu',
        '--disable-dev-shm-usage',
        '--disable-background-networking',
        '--allow-file-access-from-files',
        f'--user-data-dir={folder / "profile"}',
        '--dump-dom',
        (folder / 'frame.html').as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding='utf-8', check=True, timeout=180)
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom.stdout, re.S)[1]))
