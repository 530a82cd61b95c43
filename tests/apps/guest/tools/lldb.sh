#!/bin/bash
# shellcheck source=tests/apps/guest/tools/prepare.sh
source prepare.sh
lldb --no-lldbinit --batch -o 'b twice' -o run -o next -o 'p doubled' -o bt -o 'p twice(4)' -o 'br delete 1' -o continue subject 2>/dev/null |
    grep -oE 'stop reason = [a-z ]+|\(int\).*|frame #[01]: .*|exited with status = [0-9]+' | plain
