"""The values of the `label` layer. Compass names refer to the array, north being row 0."""

NO_EDGE = 0
NORTH_WEST = 1
NORTH_EAST = 2
SOUTH_WEST = 3
SOUTH_EAST = 4
HORIZONTAL = 5
VERTICAL = 6
UNDIRECTED = 7
NOT_EVALUATED = 255

NAMES = {
    NO_EDGE: "no_edge",
    NORTH_WEST: "north_west_differs",
    NORTH_EAST: "north_east_differs",
    SOUTH_WEST: "south_west_differs",
    SOUTH_EAST: "south_east_differs",
    HORIZONTAL: "horizontal_edge",
    VERTICAL: "vertical_edge",
    UNDIRECTED: "edge_of_unknown_direction",
}

# Okabe and Ito's colours, which colour-blind readers can tell apart. The two labels of one diagonal share a hue.
COLOURS = {
    NO_EDGE: "#FFFFFF",
    NORTH_WEST: "#009E73",
    NORTH_EAST: "#CC79A7",
    SOUTH_WEST: "#CC79A7",
    SOUTH_EAST: "#009E73",
    HORIZONTAL: "#E69F00",
    VERTICAL: "#56B4E9",
    UNDIRECTED: "#D55E00",
}
