import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;

/** Answers each request with a count of them, after a garbage collection. */
public class Counter {
    static int count;

    public static void main(String[] arguments) throws Exception {
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        server.createContext("/", exchange -> {
            System.gc();
            byte[] body = String.valueOf(++count).getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
        System.out.println(server.getAddress().getPort());
    }
}
