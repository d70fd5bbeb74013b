if ([IO.Directory]::Exists($path)) {
    if (-not $env:x_name) { Fail 'it is a directory' }
    if ($env:x_name -match '[\\:]') { Fail 'its name holds a backslash or a colon' }
    if ($env:x_name -ne '.') { $path = [IO.Path]::Combine($path, $env:x_name) }
} elseif ($env:x_tree) {
    $path = $path.TrimEnd('\/'.ToCharArray())
} elseif ($env:x_path -match '[\\/]$') {
    Fail 'there is no such directory' 20
}
$folder = if ($env:x_tree -and [IO.Directory]::Exists($path)) { $path } else { [IO.Path]::GetDirectoryName($path) }
$temp = [IO.Path]::Combine($folder, ".ssmd.$env:x_id")
