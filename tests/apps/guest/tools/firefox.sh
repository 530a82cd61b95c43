#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
# shellcheck disable=SC2016 # The browser expands it.
echo '<body style="margin:0"><script>document.body.style.background = `rgb(0, ${6 * 7}, 255)`</script>Sedge' >page.html
mkdir profile
firefox-esr --headless --profile profile --window-size 200,100 --screenshot "$PWD/page.png" "file://$PWD/page.html" >&2
python3 -c 'from PIL import Image; page = Image.open("page.png").convert("RGB"); print(page.size, page.getpixel((190, 90)), "text:", len(page.getcolors()) > 1)'
