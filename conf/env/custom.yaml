# Your own env. Add its arguments as +env.NAME=VALUE.
_target_: ??? # module.Class, or path/file.py:Class
