"""The animal's mesh, skin chart, rig, poses and fur."""
