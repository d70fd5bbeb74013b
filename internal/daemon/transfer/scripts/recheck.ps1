$sum = if ([IO.File]::Exists($path)) { Digest $path }
if (-not $sum -or (Describe $path) -ne $env:x_facts) { Fail 'it changed while it was read' 21 }
Say "$sum`n"
